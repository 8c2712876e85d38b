#pragma once

#include <cstdint>
#include <ranges>

#include "gatherd/array.h"
#include "gatherd/dtype.h"
#include "gatherd/shape.h"

namespace gatherd {

struct Device {
  enum class Kind : std::uint8_t { cpu, cuda };

  Kind kind = Kind::cpu;
  int index = 0;

  friend bool operator==(const Device&, const Device&) = default;
};

inline constexpr Device cpu{};
constexpr Device cuda(int index) { return {Device::Kind::cuda, index}; }

/// Someone else's tensor. Host memory is read during the call that takes the view. Device memory
/// is read in the order of `stream`, on which the caller may overwrite or free it right after.
struct TensorView {
  /// The element whose indices are all 0.
  const void* data = nullptr;
  DType dtype = DType::f32;
  /// Empty for a single number.
  Shape shape{};
  /// In elements, and may be zero or negative. Empty for a dense row-major tensor.
  Shape strides{};
  Device device = cpu;
  /// The `cudaStream_t` that produces the tensor.
  void* stream = nullptr;
};

template <class Range>
concept ElementRange =
    std::ranges::contiguous_range<Range> && Element<std::ranges::range_value_t<Range>>;

/// A view of a vector, an array or a span in host memory.
template <ElementRange Range>
TensorView view_of(const Range& values) {
  return {.data = std::ranges::data(values),
          .dtype = dtype_of<std::ranges::range_value_t<Range>>(),
          .shape = {std::ranges::size(values)}};
}

inline TensorView view_of(const Array& array) {
  return {.data = array.data.data(), .dtype = array.dtype, .shape = array.shape};
}

}  // namespace gatherd
