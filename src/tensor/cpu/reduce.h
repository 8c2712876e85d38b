#pragma once

#include "gatherd/array.h"
#include "tensor/reduction.h"

namespace gatherd::tensor {

// The operands of these must be valid and in host memory. A bad weight throws `InvalidData`.

/// Reads the tensor once, and copies no more of it than fits in the first-level cache. For a
/// checksum, `position` is the number of elements that come before it.
proto::Partial reduce_on_cpu(Reducer reducer, const Operands& operands, std::uint64_t position = 0);

/// For a `norm` that goes by content.
PrintedSquares printed_squares_on_cpu(const Operands& operands);

proto::Partial elementwise_on_cpu(Reducer reducer, const Operands& operands);

/// Writes the elements to `out` in row-major order.
void pack_on_cpu(const TensorView& view, char* out);

}  // namespace gatherd::tensor
