#include "tensor/layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "gatherd/error.h"

namespace gatherd::tensor {
namespace {

constexpr std::array<std::string_view, operand_count> operand_names = {"the value", "weight",
                                                                       "where"};

/// No address space is larger, so a view that reaches further is certainly wrong.
constexpr std::int64_t widest_span = std::int64_t{1} << 57;

bool span_is_plausible(const TensorView& view) {
  __extension__ __int128 elements = 0;
  for (std::size_t axis = 0; axis < view.strides.size(); ++axis) {
    if (view.shape[axis] < 2) continue;
    const std::int64_t stride = view.strides[axis];
    if (stride < -widest_span || stride > widest_span) return false;
    elements += static_cast<decltype(elements)>(view.shape[axis] - 1) * std::abs(stride);
  }
  return elements < widest_span / 8;
}

std::int64_t validate(const TensorView& view, std::string_view name) {
  if (size_of(view.dtype) == 0) throw UnsupportedType(fmt::format("{} holds no numbers", name));
  const auto count = view.shape.element_count();
  if (!count || (!view.strides.empty() && view.strides.size() != view.shape.size()) ||
      (*count > 0 && !span_is_plausible(view))) {
    throw InvalidData(fmt::format("{} has the impossible shape {} with strides {}", name,
                                  to_string(view.shape), to_string(view.strides)));
  }
  if (*count > 0 && view.data == nullptr) {
    throw InvalidData(fmt::format("{} has {} elements but no data", name, *count));
  }
  if (view.device != cpu && *count > 0 &&
      reinterpret_cast<std::uintptr_t>(view.data) % size_of(view.dtype) != 0) {
    throw InvalidData(fmt::format("{} is not aligned for {}", name, name_of(view.dtype)));
  }
  return *count;
}

void flip_if_descending(Axis& axis, Layout& layout) {
  if (axis.strides[value_operand] >= 0) return;
  for (std::size_t operand = 0; operand < operand_count; ++operand) {
    if (axis.strides[operand] == 0) continue;
    layout.base[operand] += (axis.extent - 1) * axis.strides[operand];
    axis.strides[operand] = -axis.strides[operand];
  }
}

bool continues(const Axis& inner, const Axis& outer) {
  return std::ranges::equal(inner.strides, outer.strides,
                            [&](std::int64_t a, std::int64_t b) { return a * inner.extent == b; });
}

}  // namespace

std::int64_t validate(const Operands& operands) {
  const TensorView& value = *operands.value;
  const std::int64_t count = validate(value, operand_names[value_operand]);
  for (const Operand operand : {weight_operand, where_operand}) {
    const TensorView* view = operands.all()[operand];
    if (view == nullptr) continue;
    const bool both_single = validate(*view, operand_names[operand]) == 1 && count == 1;
    // One weight for many elements could mean each of them or all of them, so it is refused.
    const bool single_mask = operand == where_operand && view->shape.empty();
    if (view->shape != value.shape && !both_single && !single_mask) {
      throw InvalidData(fmt::format("{} has the shape {}, and must have the value's, {}",
                                    operand_names[operand], to_string(view->shape),
                                    to_string(value.shape)));
    }
  }
  return count;
}

Layout layout_of(const Operands& operands, Order order) {
  Layout layout;
  const Shape& shape = operands.value->shape;
  layout.count = shape.element_count().value_or(0);
  const auto views = operands.all();
  for (std::size_t operand = 0; operand < operand_count; ++operand) {
    if (views[operand] == nullptr) continue;
    layout.base[operand] = static_cast<const char*>(views[operand]->data);
    layout.dtype[operand] = views[operand]->dtype;
  }
  if (layout.count <= 1) return layout;

  std::size_t used = 0;
  std::int64_t dense_stride = 1;
  for (std::size_t dimension = shape.size(); dimension-- > 0;) {
    if (shape[dimension] == 1) continue;
    Axis& axis = layout.axes[used++];
    axis.extent = shape[dimension];
    for (std::size_t operand = 0; operand < operand_count; ++operand) {
      const TensorView* view = views[operand];
      if (view == nullptr || view->shape.empty()) continue;
      axis.strides[operand] = (view->strides.empty() ? dense_stride : view->strides[dimension]) *
                              static_cast<std::int64_t>(size_of(view->dtype));
    }
    dense_stride *= axis.extent;
    if (order == Order::fastest) {
      flip_if_descending(axis, layout);
      const auto rank = [](const Axis& a) {
        return a.strides[value_operand] == 0 ? INT64_MAX : a.strides[value_operand];
      };
      for (std::size_t i = used - 1; i > 0 && rank(layout.axes[i]) < rank(layout.axes[i - 1]);
           --i) {
        std::swap(layout.axes[i], layout.axes[i - 1]);
      }
    }
  }
  for (std::size_t next = 1; next < used; ++next) {
    Axis& last = layout.axes[layout.axis_count - 1];
    if (continues(last, layout.axes[next])) {
      last.extent *= layout.axes[next].extent;
    } else {
      layout.axes[layout.axis_count++] = layout.axes[next];
    }
  }
  return layout;
}

}  // namespace gatherd::tensor
