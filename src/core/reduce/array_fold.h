#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "gatherd/array.h"
#include "proto/partial.h"

namespace gatherd::core {

/// Empty unless `name` is "sum", "mean", "min" or "max".
std::optional<proto::Reducer> array_op_named(std::string_view name);

/// The type of the result: that of the input, but float64 for a mean of integers or bools, and
/// int64 for a sum of bools.
DType folded_dtype(DType input, proto::Reducer op);

/// Writes to `out` the elementwise `op` of `inputs`, each `count` elements of `dtype`, in their
/// order and at full width. A mean divides by `divisor`. False if an integer overflows.
[[nodiscard]] bool fold_elements(std::span<const char* const> inputs, std::size_t count,
                                 DType dtype, proto::Reducer op, double divisor, char* out);

}  // namespace gatherd::core
