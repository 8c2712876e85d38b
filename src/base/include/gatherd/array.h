#pragma once

#include <cstdint>
#include <ranges>
#include <span>
#include <string>

#include "gatherd/bytes.h"
#include "gatherd/dtype.h"
#include "gatherd/shape.h"

namespace gatherd {

/// What an array is on a Python rank. The numbers are those of the wire.
enum class ArrayKind : std::uint8_t { numpy = 0, numpy_scalar = 1, torch = 2 };

/// A dense row-major array in host memory.
struct Array {
  DType dtype = DType::f64;
  Shape shape{};
  Bytes data{};
  ArrayKind kind = ArrayKind::numpy;
  /// With `DType::opaque`: NumPy's type string, such as "<U5", and the bytes of one element.
  std::string opaque_type{};
  std::uint32_t opaque_size = 0;

  /// Copies `values` into an array of one dimension.
  template <std::ranges::contiguous_range Range>
  static Array of(const Range& values) {
    using T = std::ranges::range_value_t<Range>;
    const auto count = std::ranges::size(values);
    return {.dtype = dtype_of<T>(),
            .shape = {count},
            .data = aligned_copy(std::ranges::data(values), count * sizeof(T))};
  }

  /// The elements. Throws `InvalidArgument` unless `T` is their type.
  template <Element T>
  [[nodiscard]] std::span<const T> values() const& {
    require(dtype_of<T>());
    return {reinterpret_cast<const T*>(data.data()), data.size() / sizeof(T)};
  }
  template <Element T>
  void values() && = delete;

  [[nodiscard]] std::size_t item_size() const {
    return dtype == DType::opaque ? opaque_size : size_of(dtype);
  }

  friend bool operator==(const Array&, const Array&) = default;

 private:
  static Bytes aligned_copy(const void* source, std::size_t size);
  void require(DType wanted) const;
};

}  // namespace gatherd
