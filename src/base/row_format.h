#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "gatherd/row.h"

/// A row as a line of JSON, and back.
namespace gatherd {

using KeyedField = std::pair<std::string_view, Dict Row::*>;

/// The fields that say something about each key, with `metrics` first.
inline constexpr std::array<KeyedField, 11> keyed_fields = {{{"metrics", &Row::metrics},
                                                             {"text", &Row::text},
                                                             {"differs", &Row::differs},
                                                             {"nonfinite", &Row::nonfinite},
                                                             {"errors", &Row::errors},
                                                             {"contributors", &Row::contributors},
                                                             {"per_rank", &Row::per_rank},
                                                             {"extremes", &Row::extremes},
                                                             {"of_guests", &Row::of_guests},
                                                             {"passes", &Row::passes},
                                                             {"rewinds", &Row::rewinds}}};

/// Whether its step says nothing of where the job is now.
inline bool may_lie_behind(const Row& row) {
  return row.late || row.amends || (row.ranks == 0 && row.guests > 0);
}

/// With its line break.
void append_line(std::string& out, const Row& row);
std::string line_of(const Row& row);

/// Tells which keys to keep. An empty one keeps all.
using KeyChoice = std::function<bool(std::string_view)>;

/// False if no key of the row is left.
bool narrow(Row& row, const KeyChoice& wanted);

/// Empty for a line that is not a row, such as one torn by a crash.
std::optional<Row> parse_row(std::string_view line);

/// For the lines of a run's files. It is much faster than `parse_json`, but its `Malformed` names
/// no place. If the line `holds_numbers`, the names of non-finite numbers become those.
Value parse_json_line(std::string_view line, bool holds_numbers = false);

}  // namespace gatherd
