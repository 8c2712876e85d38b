#pragma once

#include <unordered_map>

#include "record/reading/joined_rows.h"
#include "record/reading/line_reader.h"

namespace gatherd::record {

/// A run's values for a reader that can only append. The rows that are there at first come joined,
/// as from `export`. Each later one has only the values that are current when it comes.
class ValueFeed {
 public:
  struct Item {
    Row row;
    /// Whether values that have come before are no longer current.
    bool displaces = false;
  };

  /// With the `joined_lines` of an earlier feed, it gives that one's items again.
  ValueFeed(const std::string& dir, bool follow, std::uint64_t joined_lines = UINT64_MAX);

  /// Never waits.
  std::optional<Item> next();
  [[nodiscard]] bool finished() const { return lines_.finished(); }
  [[nodiscard]] std::uint64_t joined_lines() const { return joined_.lines(); }

 private:
  struct Trail {
    Curve<bool> curve;
    std::int64_t known_from = 0;
  };

  Item current_part_of(Row row);

  std::unordered_map<std::string, Trail> trails_;
  std::int64_t rows_ = 0;
  JoinedRows joined_;
  LineReader lines_;
  std::uint64_t lines_passed_ = 0;
};

}  // namespace gatherd::record
