#pragma once

#include <functional>
#include <variant>

#include "record/reading/row_index.h"
#include "record/timeline.h"

namespace gatherd::record {

/// A run's current values, as one row per phase, group, lap and step, in that order.
class JoinedRows {
 public:
  /// Values that are in the record, and not in these rows.
  struct LeftOut {
    std::uint64_t count = 0;
    /// Such as `"loss" at step 5 of phase "train"`.
    std::string first{};
  };

  struct Options {
    /// Each time a row is read it goes through this, and is passed over if that returns false.
    std::function<bool(Row&)> narrow = [](Row& /*row*/) { return true; };
    /// Is shown each row once, with its offset in the file, before the constructor returns.
    std::function<void(const Row&, std::uint64_t)> inspect{};
    /// After that, if the run has several laps, it is told each row's offset and last lap.
    std::function<void(std::uint64_t, std::uint32_t)> note_lap{};
    std::uint64_t most_lines = UINT64_MAX;
    /// It does not tell of lines that cannot be read.
    bool is_quiet = false;
  };

  /// Reads the whole record once, or twice if it has several laps.
  JoinedRows(const std::string& dir, const Options& options);

  std::optional<Row> next();
  /// Gives only the entry of a row that is current just as `inspect` saw it.
  std::optional<std::variant<RowIndex::Entry, Row>> next_unless_unchanged();

  /// How many lines it has read, up to the last that is a row.
  [[nodiscard]] std::uint64_t lines() const { return lines_; }
  /// The order of a row in it is its offset in the file.
  Timeline& timeline() { return timeline_; }

  /// So far: by a rewind or a repeated step, for being a minority's, and for coming late.
  [[nodiscard]] const LeftOut& replaced() const { return replaced_; }
  [[nodiscard]] const LeftOut& outvoted() const { return outvoted_; }
  [[nodiscard]] const LeftOut& too_late() const { return too_late_; }

 private:
  void index_by_lap(const std::string& dir, const Options& options);
  [[nodiscard]] Row read(const RowIndex::Entry& entry) const;
  [[nodiscard]] Row as_joined(Row row, const RowIndex::Entry& entry) const;
  /// Empty if nothing in these rows of one step is current.
  std::optional<Row> join(const std::vector<RowIndex::Entry>& entries);

  std::function<bool(Row&)> narrow_;
  os::Descriptor file_;
  std::uint64_t lines_ = 0;
  Timeline timeline_;
  RowIndex index_;
  std::optional<RowIndex::Entry> upcoming_;
  LeftOut replaced_;
  LeftOut outvoted_;
  LeftOut too_late_;
};

}  // namespace gatherd::record
