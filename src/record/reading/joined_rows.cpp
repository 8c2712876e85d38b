#include "record/reading/joined_rows.h"

#include "record/reading/parsing_ahead.h"

namespace gatherd::record {

JoinedRows::JoinedRows(const std::string& dir, const Options& options)
    : RowJoiner(dir, options.wanted) {
  LineReader reader(dir);
  if (options.is_quiet) reader.keep_quiet();
  RowIndex unsettled;
  const auto goes_on = [&](std::uint64_t lines) { return lines < options.most_lines; };
  parse_ahead(reader, goes_on, [&](ParsedLine& line) {
    lines_ = line.number;
    // With all keys, since one may go back as part of another's rewind.
    timeline().note(line.row, static_cast<std::int64_t>(line.offset));
    if (!narrow(line.row, options.wanted)) return;
    if (options.inspect) options.inspect(line.row);
    if (options.wanted) remember(line.offset, line.row);
    unsettled.add({timeline().series_of(line.row), 0, line.row.step, line.offset, line.size});
  });
  timeline().settle();
  while (const auto line = unsettled.next()) {
    for (const RowIndex::Entry& entry : in_its_laps(*line)) add(entry);
  }
}

std::optional<Row> JoinedRows::next() {
  for (Lines lines = next_step(); !lines.empty(); lines = next_step()) {
    if (auto row = current_row(lines)) return row;
  }
  return std::nullopt;
}

}  // namespace gatherd::record
