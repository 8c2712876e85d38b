#pragma once

#include <deque>

#include "record/reading/joined_rows.h"
#include "record/reading/line_reader.h"

namespace gatherd::record {

/// A run's values for a reader that can only append. The rows that are there at first come joined,
/// as from `export`. Each later one has only the values that are current when it comes. A value
/// that may be the start of a lap is held back until that is decided.
class ValueFeed {
 public:
  struct Item {
    /// All its values are in one lap.
    Row row;
    /// Whether it has a value for a key and a step that have had one.
    bool displaces = false;
    /// Whether values that have come at other steps are no longer current.
    bool revises = false;
  };

  /// With the `joined_lines` of an earlier feed, it gives that one's items again.
  ValueFeed(const std::string& dir, bool follow, std::uint64_t joined_lines = UINT64_MAX);

  /// Never waits.
  std::optional<Item> next();
  [[nodiscard]] bool finished() const {
    return lines_.finished() && held_.empty() && ready_.empty();
  }
  [[nodiscard]] std::uint64_t joined_lines() const { return joined_.lines(); }

 private:
  struct Held {
    std::unique_ptr<Row> row;
    std::vector<RowValue> values{};
  };

  void add(Row row, std::int64_t offset);
  /// Moves the values that are decided from `held_` to `ready_`.
  void release();
  /// Adds the value to the item of its lap, if it is current.
  void offer(const Row& row, const RowValue& value, std::map<std::uint32_t, Item>& by_lap);

  std::string dir_;
  JoinedRows joined_;
  LineReader lines_;
  std::uint64_t lines_passed_ = 0;
  std::int64_t order_ = 0;
  std::uint64_t revision_;
  std::vector<Held> held_;
  std::deque<Item> ready_;
};

}  // namespace gatherd::record
