#pragma once

#include <array>
#include <cstdint>

#include "gatherd/tensor_view.h"

namespace gatherd::tensor {

/// A value with its optional weight and mask.
struct Operands {
  const TensorView* value = nullptr;
  const TensorView* weight = nullptr;
  const TensorView* where = nullptr;

  [[nodiscard]] std::array<const TensorView*, 3> all() const { return {value, weight, where}; }
};

/// Indices into whatever is kept per operand.
enum Operand : std::uint8_t { value_operand, weight_operand, where_operand, operand_count };

using ByteOffsets = std::array<std::int64_t, operand_count>;

struct Axis {
  std::int64_t extent = 1;
  ByteOffsets strides{};
};

/// A way to walk the operands together, with as few axes as possible.
struct Layout {
  /// Null for an operand that is absent.
  std::array<const char*, operand_count> base{};
  std::array<DType, operand_count> dtype{};
  std::int64_t count = 0;
  /// At least one. The innermost comes first.
  std::size_t axis_count = 1;
  std::array<Axis, Shape::max_size> axes{};
};

enum class Order : std::uint8_t { row_major, fastest };

/// Returns the number of elements. Throws `InvalidData` or `UnsupportedType` for a view that is
/// not safe to read, and for a weight or a mask that does not fit the value.
std::int64_t validate(const Operands& operands);

/// The operands must be valid.
Layout layout_of(const Operands& operands, Order order);

/// Where the element with the number `index` lies, counting along the axes.
constexpr ByteOffsets offsets_of(const Axis* axes, std::size_t axis_count, std::int64_t index) {
  ByteOffsets offsets{};
  for (std::size_t axis = 0; axis < axis_count; ++axis) {
    std::int64_t position = index;
    if (axis + 1 < axis_count) {
      index /= axes[axis].extent;
      position -= index * axes[axis].extent;
    }
    for (std::size_t operand = 0; operand < operand_count; ++operand) {
      offsets[operand] += position * axes[axis].strides[operand];
    }
  }
  return offsets;
}

}  // namespace gatherd::tensor
