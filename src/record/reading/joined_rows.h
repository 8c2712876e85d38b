#pragma once

#include <functional>
#include <memory>
#include <variant>

#include "record/current_values.h"
#include "record/reading/row_index.h"

namespace gatherd::record {

/// A run's current values, as one row per phase, group and step, in that order.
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
    std::uint64_t most_lines = UINT64_MAX;
    /// It does not tell of lines that cannot be read.
    bool is_quiet = false;
  };

  /// Reads the whole record once.
  JoinedRows(const std::string& dir, const Options& options);

  std::optional<Row> next();
  /// Gives only the place of a row that is current just as `inspect` saw it.
  std::optional<std::variant<RowIndex::Entry, Row>> next_unless_unchanged();

  /// How many lines it has taken, up to the last that is a row.
  [[nodiscard]] std::uint64_t lines() const { return lines_; }

  /// So far: by a rewind or a later attempt, and for coming late to a step that had their key.
  [[nodiscard]] const LeftOut& replaced() const { return replaced_; }
  [[nodiscard]] const LeftOut& too_late() const { return too_late_; }

 private:
  using SharedRow = std::shared_ptr<const Row>;

  struct Key {
    Curve<SharedRow> curve;
    /// The last step at which it had a value, and at which one was counted as replaced.
    std::int64_t seen_at = -1;
    std::int64_t replaced_at = -1;
  };

  /// A phase and a group.
  struct Series {
    std::uint32_t newest_attempt = 0;
    std::int64_t last_step = -1;
    std::int64_t older_attempts_end = -1;

    void note(const Row& row);
  };

  [[nodiscard]] Row read(const RowIndex::Entry& entry) const;
  /// Empty if nothing at the upcoming step is current.
  std::optional<std::variant<RowIndex::Entry, Row>> join_step();
  void offer(const SharedRow& row, const RowIndex::Entry& entry);
  [[nodiscard]] std::optional<Row> current_row() const;

  std::function<bool(Row&)> narrow_;
  os::Descriptor file_;
  std::uint64_t lines_ = 0;
  RowIndex index_;
  std::vector<Series> series_;
  std::optional<RowIndex::Entry> upcoming_;
  /// Of the present series: the keys of this step, and those that a rewind still concerns.
  std::unordered_map<std::string, Key> keys_;
  std::vector<std::pair<const std::string, Key>*> keys_of_step_;
  LeftOut replaced_;
  LeftOut too_late_;
};

}  // namespace gatherd::record
