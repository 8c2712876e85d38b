#include "daemon/view/csv_table.h"

#include <fmt/format.h>

#include <cmath>

#include "base/json.h"
#include "base/text.h"
#include "proto/wire_limits.h"
#include "record/curves.h"

namespace gatherd::cli {
namespace {

/// A spreadsheet takes a cell that starts with an apostrophe for text.
std::string inert(std::string_view text) {
  std::string safe = printable(text);
  const std::size_t start = safe.find_first_not_of(' ');
  return start != std::string::npos &&
                 std::string_view("=+-@").find(safe[start]) != std::string_view::npos
             ? "'" + safe
             : safe;
}

std::string quoted_cell(std::string_view text) {
  // Some spreadsheets split at semicolons too.
  if (text.find_first_of(",;\"") == std::string_view::npos) return std::string(text);
  std::string cell = "\"";
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  return cell + "\"";
}

std::string cell_of(const Value& value) {
  if (value.is<None>()) return {};
  if (value.is<double>() && !std::isfinite(value.as<double>()))
    return std::string(nonfinite_name(value.as<double>()));
  if (const auto* text = value.get_if<std::string>())
    return nonfinite_named(value) ? *text : quoted_cell(inert(*text));
  return quoted_cell(to_json(value));
}

}  // namespace

void CsvTable::add_columns(const Row& row) {
  for (const Dict* values : {&row.metrics, &row.text}) {
    for (const auto& [key, value] : *values) keys_.intern(key.as<std::string>());
  }
  if (keys_.size() > limits::keys) {
    throw Error(fmt::format(
        "the run has over {} keys; choose some with --keys, or use --format jsonl", limits::keys));
  }
}

std::string CsvTable::header() const {
  std::string line = has_groups_ ? "time,attempt,phase,step,group" : "time,attempt,phase,step";
  if (has_laps_) line += ",lap";
  if (has_missing_) line += ",missing";
  const auto& keys = keys_.names();
  for (const auto& name :
       record::column_names({keys.begin(), keys.end()}, has_missing_, has_laps_, inert))
    line += "," + quoted_cell(name);
  return line + "\n";
}

std::string CsvTable::line_of(const Row& row) {
  std::string line = fmt::format("{},{},{},{}", cell_of(row.time), cell_of(row.attempt),
                                 quoted_cell(inert(row.phase)), cell_of(row.step));
  if (has_groups_) line += "," + quoted_cell(inert(record::group_label(row)));
  if (has_laps_) line += "," + cell_of(row.lap.value_or(0));
  if (has_missing_)
    line +=
        "," + (row.missing.empty() ? "" : cell_of(List(row.missing.begin(), row.missing.end())));
  std::vector<const Value*> values(keys_.size());
  for (const Dict* field : {&row.text, &row.metrics}) {
    for (const auto& [key, value] : *field) values.at(keys_.intern(key.as<std::string>())) = &value;
  }
  for (const Value* value : values)
    line.append(",").append(value != nullptr ? cell_of(*value) : "");
  return line + "\n";
}

}  // namespace gatherd::cli
