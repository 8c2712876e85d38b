#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gatherd/error.h"
#include "gatherd/value.h"

/// Every member of a `merge` gets every other's summary, even if it gets none of their data, and
/// so all find the same fault.
namespace gatherd::client {

/// Throws `UnsupportedType` for a column that cannot be joined.
Value summarize(const Dict& columns, const std::optional<std::string>& unique_by);

/// `summaries` are in the order of `ranks`. Throws `Mismatch` or `InvalidData`.
void check_summaries(const List& summaries, const Ranks& ranks,
                     const std::optional<std::string>& unique_by);

/// The column must be a list, a tuple or an array with an axis.
std::size_t row_count(const Value& column);

}  // namespace gatherd::client
