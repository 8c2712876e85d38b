#pragma once

#include <vector>

#include "gatherd/error.h"
#include "gatherd/indexed_slices.h"
#include "gatherd/value.h"

namespace gatherd::client {

/// A tuple of the indices, the values and a tuple of the extents.
Value to_value(const IndexedSlices& slices);
IndexedSlices to_slices(const Value& value);

/// Each part is an encoded list of such tuples, and so is the result. Throws `Mismatch` or
/// `InvalidData`, the same on every member.
List join_sparse(const std::vector<Bytes>& parts, const Ranks& ranks, bool mean, bool coalesce);

}  // namespace gatherd::client
