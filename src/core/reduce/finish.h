#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/reduce/fold.h"
#include "gatherd/value.h"

/// How a merged partial becomes results.
namespace gatherd::core {

/// Suffixes of the key, with their values.
using Results = std::vector<std::pair<std::string, Value>>;

/// The result of a real cell that has data.
double real_result(const Cell& cell, Reducer reducer);

/// The result of a cell or a grid: None, a bool, a number or an array. Empty if an integer does not
/// fit in int64.
std::optional<Value> result_of(const Partial& partial);

/// What the suffixes of a key's results follow.
std::string_view stem_of(std::string_view key, Reducer reducer);

/// The results of any reducer but `same` and `text`, which have none here. One number has no
/// suffix. Throws `InvalidData` for a quantile that the sketch cannot tell.
Results results_of(const Partial& partial);

/// Such as "/p99.9".
std::string suffix_of_quantile(double q);

}  // namespace gatherd::core
