#pragma once

#include "record/reading/columns.h"
#include "record/reading/line_reader.h"
#include "record/reading/row_joiner.h"

namespace gatherd::record {

/// Works out what some new lines of the record change in a cache of its current values.
///
/// The cache has a row for each series, lap and step, which remembers the lines that it was joined
/// from. New lines *touch* their own steps, and those whose older values they replace or move to
/// another lap. The cache hands back its touched rows, and gets new ones in their place.
class CacheUpdate {
 public:
  /// A line of a row that the cache has.
  struct CachedLine {
    std::int64_t series;
    std::int64_t lap;
    std::int64_t step;
    std::int64_t offset;
    std::int64_t size;
  };

  /// Reads about `most_bytes` more of the record, which it takes to end at `end`. `state` is empty
  /// at first, and later that of the last update. Throws `Malformed` if it is damaged.
  CacheUpdate(const std::string& dir, std::string_view state, std::uint64_t end,
              std::uint64_t most_bytes);

  [[nodiscard]] bool touches(std::int64_t series, std::int64_t lap, StepRange steps) const;
  /// The cache gives up the line's row, be it touched or not. It must come with all of its lines.
  void take_back(const CachedLine& line);

  /// The columns that the new lines have, in the order in which they first came.
  [[nodiscard]] List new_columns() const { return new_rows_.names(); }
  /// New rows, as `Columns::finish` gives them, from at most about `most_bytes` of lines each.
  std::optional<Dict> next_part();
  /// In place of `next_part`: the new lines as they were written, each in its last lap.
  Dict as_written();

  [[nodiscard]] Bytes state();
  /// - `series`: tuples of a phase and the prefix of its curves' names.
  /// - `stints`: for each attempt and series, a tuple of the attempt, the steps in its longest
  ///   curve, the series, its first step, its last one, and the time of that.
  /// - `has_laps`, and `rewinds`: tuples of a series, a lap, the first step and the last.
  /// - `revises`: whether this update has changed what counts of older lines.
  /// - `is_at_end`, and the fields of `LineReader::Position`.
  [[nodiscard]] Dict facts();

 private:
  void touch(std::uint32_t series, std::uint32_t lap, StepRange steps);

  std::uint64_t most_bytes_;
  RowJoiner joiner_;
  LineReader::Position position_;
  bool is_at_end_ = false;
  bool revises_ = false;
  /// The new lines, and their rows in the same order. Most are current just as they are.
  std::vector<RowIndex::Entry> new_lines_;
  Columns new_rows_;
  /// By series and lap. The ranges rise, and do not overlap.
  std::map<std::pair<std::int64_t, std::int64_t>, std::vector<StepRange>> touched_;
};

}  // namespace gatherd::record
