#pragma once

#include <array>
#include <deque>
#include <map>
#include <span>

#include "core/name_index.h"
#include "gatherd/row.h"
#include "proto/writer.h"
#include "record/reading/row_index.h"

namespace gatherd::record {

/// Turns rows into columns. A column has the values of one series, field, key and kind.
class Columns {
 public:
  /// Returns the row's number. It is not current until `place` says so.
  std::uint32_t add(const Row& row, std::uint32_t series);
  /// Tells which lines of the record the row stands for.
  void place(std::uint32_t row, std::uint32_t lap, bool is_current,
             std::span<const RowIndex::Entry> lines);
  [[nodiscard]] bool empty() const { return time_.empty(); }

  /// Each column's series, field, key and `Kind`.
  [[nodiscard]] List names() const;

  /// - `time`, `attempt`, `step`, `series`, `lap` and `is_current` have an entry for each row.
  /// - `lines` has a row, an offset and a size for each line.
  /// - `columns` has the `names`, and `counts` how many values each has.
  /// - `first_rows` has the row at which each one's values begin, if they fill row after row. For
  ///   the others it has -1, and `scattered_rows` has their rows, column after column.
  /// - `bits` has the numbers likewise, and `objects` all other values, as JSON for `object_of`.
  Dict finish() &&;

 private:
  enum Kind : std::uint8_t { real, integer, flag, object };
  enum FieldName : std::uint8_t { metrics, text, missing, per_rank, min, min_rank, max, max_rank };

  struct Column {
    /// False if it has that row already, as when a line repeats a key.
    bool add_row(std::uint32_t row);

    std::uint32_t series;
    FieldName field;
    std::string_view key;
    Kind kind;
    std::uint32_t count = 0;
    std::uint32_t first_row = 0;
    /// Empty while they follow one another.
    std::vector<std::uint32_t> rows{};
    std::vector<std::int64_t> bits{};
    List objects{};
  };

  struct Field {
    core::NameIndex keys;
    /// By key and kind.
    std::vector<std::array<Column*, 4>> columns;
  };

  /// To the last row.
  void add_value(Field& field, FieldName name, std::string_view key, const Value& value);

  std::vector<double> time_;
  std::vector<std::int64_t> attempt_;
  std::vector<std::int64_t> step_;
  std::vector<std::uint32_t> series_;
  std::vector<std::uint32_t> lap_;
  std::vector<std::uint8_t> is_current_;
  std::vector<std::int64_t> lines_;
  std::map<std::pair<std::uint32_t, FieldName>, Field> fields_;
  std::deque<Column> columns_;
};

/// Nested lists of numbers become an `Array`. Throws `Malformed`.
Value object_of(std::string_view json, bool is_text);

}  // namespace gatherd::record
