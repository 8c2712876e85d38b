#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

namespace gatherd {

/// The extents or the strides of a tensor. Never allocates.
class Shape {
 public:
  static constexpr std::size_t max_size = 16;

  Shape() = default;

  template <std::integral... Extents>
    requires(sizeof...(Extents) > 0 && sizeof...(Extents) <= max_size)
  Shape(Extents... extents)
      : extents_{static_cast<std::int64_t>(extents)...}, size_(sizeof...(Extents)) {}

  /// Throws `InvalidArgument` beyond `max_size` dimensions.
  void push_back(std::int64_t extent);

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] const std::int64_t* begin() const { return extents_.data(); }
  [[nodiscard]] const std::int64_t* end() const { return extents_.data() + size_; }
  std::int64_t operator[](std::size_t axis) const { return extents_[axis]; }
  std::int64_t& operator[](std::size_t axis) { return extents_[axis]; }

  /// The product of the extents. Empty if one is negative or the product exceeds 2^56.
  [[nodiscard]] std::optional<std::int64_t> element_count() const;

  friend bool operator==(const Shape& a, const Shape& b) { return std::ranges::equal(a, b); }

 private:
  std::array<std::int64_t, max_size> extents_{};
  std::size_t size_ = 0;
};

/// Such as "[2, 3]".
std::string to_string(const Shape& shape);

}  // namespace gatherd
