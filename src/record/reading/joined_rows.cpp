#include "record/reading/joined_rows.h"

#include "record/reading/parsing_ahead.h"

namespace gatherd::record {

JoinedRows::JoinedRows(const std::string& dir, const Options& options)
    : RowJoiner(dir, options.wanted) {
  LineReader reader(dir);
  if (options.is_quiet) reader.keep_quiet();
  RowIndex unsettled;
  const auto goes_on = [&](std::uint64_t lines) { return lines < options.most_lines; };
  parse_ahead(reader, goes_on, [&](Row& row, const LinePlace& line) {
    lines_ = line.number;
    // With all keys, since one may go back as part of another's rewind.
    timeline().note(row, static_cast<std::int64_t>(line.offset));
    if (!narrow(row, options.wanted)) return;
    if (options.inspect) options.inspect(row);
    if (options.wanted) remember(line.offset, row);
    unsettled.add({timeline().series_of(row), 0, row.step, line.offset, line.size});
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
