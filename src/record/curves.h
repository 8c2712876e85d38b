#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gatherd/row.h"

/// What all that draw a row's metrics as curves agree on.
namespace gatherd::record {

/// A metric that is one number. Empty for any other.
std::optional<double> scalar_of(const Value& metric);

/// Such as "ranks 0, 2", or the group's name. Empty for a row of the whole job.
std::string group_label(const Row& row);

/// What stands before a key in the name of its curve, such as "train/".
std::string series_prefix(const Row& row);

/// What a table calls the columns of these keys. `spelled` gives a key as the table may show it.
/// A name that is empty, or is another column's, gets "metrics/" before it.
std::vector<std::string> column_names(const std::vector<std::string_view>& keys, bool has_missing,
                                      bool has_laps, std::string (*spelled)(std::string_view key));

}  // namespace gatherd::record
