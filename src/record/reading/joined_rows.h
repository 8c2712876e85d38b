#pragma once

#include <functional>

#include "record/reading/row_joiner.h"

namespace gatherd::record {

/// A run's current values, as one row per phase, group, lap and step, in that order.
class JoinedRows : public RowJoiner {
 public:
  struct Options {
    /// A row that has none of these keys is passed over.
    KeyChoice wanted{};
    /// Is shown each of the others once, before the constructor returns.
    std::function<void(const Row&)> inspect{};
    std::uint64_t most_lines = UINT64_MAX;
    /// It does not tell of lines that cannot be read.
    bool is_quiet = false;
  };

  /// Reads the whole record.
  JoinedRows(const std::string& dir, const Options& options);

  std::optional<Row> next();
  /// How many lines it has read, up to the last that is a row.
  [[nodiscard]] std::uint64_t lines() const { return lines_; }

 private:
  std::uint64_t lines_ = 0;
};

}  // namespace gatherd::record
