#pragma once

#include <map>
#include <set>

#include "core/chief/membership/attempt_view.h"
#include "core/chief/shared/throttle.h"
#include "core/chief/steps/open_step.h"

namespace gatherd::core {

/// Decides when the rows of one phase are written. Rows are written in the order of their steps.
/// A rank has *finished* every step below the highest it logged, and that one too once it commits
/// or closes.
class PhaseSteps {
 public:
  PhaseSteps(Time now, const AttemptView& attempt, std::string name, std::int64_t written_step);

  /// A call that an earlier chief has `recorded` only tells how far the rank has come.
  void add(Time now, Rank rank, const std::shared_ptr<const HeldBatch>& batch,
           const proto::LoggedCall& call, bool recorded);
  void finish_last_step(Time now, Rank rank);

  void write_ready(Time now);
  void write_oldest();

  /// Empty if no step is open.
  [[nodiscard]] std::optional<Time> oldest_opened() const;
  [[nodiscard]] std::int64_t written_step() const { return written_step_; }
  [[nodiscard]] std::int64_t last_step(Rank rank) const { return progress(rank).logged; }

  /// True once after any step was written.
  bool take_changed() { return std::exchange(changed_, false); }

 private:
  struct Progress {
    std::int64_t logged = -1;
    std::int64_t finished = -1;
    bool warned_late = false;
  };

  struct Pending {
    OpenStep calls;
    Time opened;
    /// Set when the first rank finishes the step.
    std::optional<Time> due;
  };

  [[nodiscard]] const Progress& progress(Rank rank) const;
  [[nodiscard]] bool waits_for(Time now, Rank rank, std::int64_t step) const;
  [[nodiscard]] bool is_missing(Rank rank, std::int64_t step) const;
  void finish_through(Time now, Rank rank, std::int64_t step);
  void warn_late(Rank rank, std::int64_t step);
  void warn_of(std::int64_t step, const Ranks& missing, const Combined& combined);

  const AttemptView& attempt_;
  std::string name_;
  Time began_;
  std::int64_t written_step_;
  std::vector<Progress> progress_;
  std::map<std::int64_t, Pending> open_;
  /// The open steps that have a `due`, soonest first.
  std::set<std::pair<Time, std::int64_t>> due_;
  /// The rank that held up the oldest row last time, and probably still does.
  Rank straggler_ = 0;
  bool changed_ = false;
  Time now_;
  Ranks last_missing_;
  std::set<std::string, std::less<>> keys_warned_of_;
  Throttle warning_lines_;
};

}  // namespace gatherd::core
