#pragma once

#include <string>
#include <variant>
#include <vector>

#include "gatherd/value.h"
#include "proto/partial.h"

namespace gatherd::client {

/// A row's `unique_by` value, in a form that sorts as Python sorts the original.
using RowId = std::variant<proto::Int128, double, std::string>;

/// The ids in a list, a tuple or an array of one dimension. They are all of one alternative.
/// Throws `InvalidData` if they are not integers, floats or strings of one kind.
std::vector<RowId> row_ids_of(const Value& column);

/// "integers", "floats" or "strings".
std::string_view kind_of(const RowId& id);

}  // namespace gatherd::client
