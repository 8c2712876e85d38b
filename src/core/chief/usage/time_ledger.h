#pragma once

#include <map>

#include "core/chief/membership/roster.h"

namespace gatherd::core {

/// Adds up what an attempt's ranks have spent their time on, in *windows* of some seconds. Each
/// window becomes a line of `time.jsonl`.
class TimeLedger {
 public:
  /// The roster must outlive this.
  TimeLedger(Time now, const Roster& roster);

  void note_join(Time now);
  void take(Rank rank, const proto::Samples& samples);

  /// A job that has just come to a standstill gets a new window, so that a hang has its own.
  [[nodiscard]] bool is_due(Time now, Duration standstill) const;
  /// The members `spent` and `places`, as means over the ranks. Empty if no rank takes samples.
  Dict close_window(Time now, bool is_last);

  /// Such as "it spends 62% of its time in load at data.py:88, and its peers 3%", or nothing.
  [[nodiscard]] std::string where_it_lags(Rank rank) const;

 private:
  struct Visited {
    const proto::CodeLine* line;
    double in_window = 0;
    /// Older seconds count for less and less.
    double recent = 0;
  };

  struct Account {
    proto::Spent in_window;
    std::vector<Visited> lines;
    double recent = 0;
  };

  void count_absent_ranks(Time now, bool is_last);
  /// Returns what has gone to each use.
  proto::Spent give_waits_to_pauses(proto::Spent& mean);
  [[nodiscard]] List costliest_lines(const proto::Spent& waits) const;

  const Roster& roster_;
  Time began_;
  Time window_began_;
  /// Empty until a rank sends samples.
  std::vector<Account> accounts_;
  double seconds_before_joining_ = 0;
  /// How many accounts point to each.
  std::map<proto::CodeLine, std::int64_t> lines_;
  /// A pause and the wait for it may be told in neighbouring windows. This is what has found no
  /// partner in the last one.
  proto::Spent unmatched_;
};

}  // namespace gatherd::core
