#pragma once

#include <functional>
#include <string>

#include "gatherd/value.h"

namespace gatherd::record {

/// A whole run in memory, column by column, at 13 bytes a value. It keeps every row of the record,
/// and after those the rows that were joined from several. The result has:
///
/// - `time`, `attempt`, `step`, `series`, `lap`: arrays with an entry for each kept row.
/// - `has_laps`: whether the run has several. `rewinds`: tuples of a prefix and a step.
/// - `recorded`: how many are the record's own. `current`: the rows of `export`, in its order.
/// - `series_names`: tuples of a phase, a group's label, and the prefix of its curves' names.
/// - `columns`: tuples of a field of the row, a key, and the arrays `rows`, `kinds` and `bits`, and
///   then a list of objects. A kind is 0 for a float64, 1 for an integer, 2 for a bool, and 3 for
///   an index into the objects.
///
/// Without `with_ranks`, the only fields are `metrics`, `text` and `missing`. `progress` gets 0
/// to 1.
Dict read_columns(const std::string& dir, bool with_ranks,
                  const std::function<void(double)>& progress);

}  // namespace gatherd::record
