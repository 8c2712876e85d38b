#pragma once

#include <deque>
#include <map>

#include "core/chief/membership/roster.h"

namespace gatherd::core {

/// Asks the ranks for their figures at times, and one rank of each host for the host's. Their
/// answers become rows of `system.jsonl`.
class MachineLedger {
 public:
  /// Of a larger job, it keeps the spread and the odd ones.
  static constexpr std::size_t most_rows_of_a_kind = 24;

  /// The references must outlive this. `every` is 0 for never.
  MachineLedger(Time now, const Roster& roster, Effects& out, Duration every);

  void take(Time now, Rank rank, proto::Figures figures);
  /// True if there are new `rows`.
  bool advance(Time now);

  /// The last round's, with no time and no attempt.
  [[nodiscard]] const List& rows() const { return rows_; }
  /// Empty unless the run's disk will soon be full.
  [[nodiscard]] const std::string& disk_warning() const { return disk_warning_; }

 private:
  struct Answer {
    Rank rank;
    std::vector<double> figures;
  };

  void ask(Time now);
  void add_rows(std::vector<Answer> answers, bool are_hosts);
  void watch_disk(Time now, Rank rank, double free, double size);

  const Roster& roster_;
  Effects& out_;
  Duration every_;
  Time asked_;
  std::size_t awaited_ = 0;
  std::vector<bool> owes_an_answer_;
  std::vector<Answer> of_ranks_;
  std::vector<Answer> of_hosts_;
  List rows_;
  /// The free bytes, as the lowest rank that sees the disk has told them over the last hour.
  std::deque<std::pair<Time, double>> disk_free_;
  Rank disk_watcher_ = INT32_MAX;
  std::string disk_warning_;
};

}  // namespace gatherd::core
