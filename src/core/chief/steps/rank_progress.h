#pragma once

#include <deque>

#include "core/chief/membership/attempt_view.h"
#include "core/chief/steps/step_drafts.h"

namespace gatherd::core {

/// A row that is yet to be written.
struct RowWait {
  std::int64_t id = 0;
  std::int64_t step = 0;
  /// Null if only guests have something new.
  Draft* draft = nullptr;
  Time opened{};
  /// When patience ends. It starts when the first rank finishes the step.
  std::optional<Time> due{};
  /// The first rank's `pass_order`. And if it had been beyond this step, how far; else -1.
  PassIndex pass_order = 0;
  std::int64_t reach = -1;
  RankSet came{};
};

/// Where each rank is in one phase, and so whom a row waits for.
class RankProgress {
 public:
  /// The references must outlive this.
  RankProgress(Time now, const AttemptView& attempt, std::string phase, JobPasses& passes);

  struct Position {
    /// Of the newest pass in which it goes over steps again. The next two count from there.
    PassIndex pass_order = 0;
    std::int64_t highest = -1;
    /// It has finished every step up to this one.
    std::int64_t finished = -1;
    /// Of its latest call.
    std::int64_t step = -1;
    bool committed = false;
  };

  const Position& operator[](Rank rank) const { return positions_[static_cast<std::size_t>(rank)]; }

  /// The rank has stepped back, and so is done with the steps that it came from.
  void note_return(Rank rank, const proto::Pass& told);
  void enter(Rank rank, PassIndex pass_order, std::int64_t step);
  void note(Time now, Rank rank, const proto::LoggedCall& call);
  void note_close(Rank rank);
  /// The sender has dropped calls for some of the steps from `first` to `last`.
  void note_gap(Rank sender, std::int64_t first, std::int64_t last);

  /// Whether every rank that is waited for has finished it.
  bool is_complete(Time now, const RowWait& wait);
  [[nodiscard]] Ranks missing(const RowWait& wait) const;
  [[nodiscard]] Ranks with_gap_at(std::int64_t step) const;

 private:
  struct Gap {
    Rank sender;
    std::int64_t first;
    std::int64_t last;
  };

  [[nodiscard]] bool has_finished(Rank rank, const RowWait& wait) const;
  [[nodiscard]] bool is_awaited(Time now, Rank rank) const;
  [[nodiscard]] bool is_missed(Rank rank, const RowWait& wait) const;

  const AttemptView& attempt_;
  std::string phase_;
  JobPasses& passes_;
  /// When a rank last began to log in this phase.
  Time last_newcomer_;
  std::vector<Position> positions_;
  std::deque<Gap> gaps_;
  /// The rank that held up a row last time, and probably still does.
  Rank straggler_ = 0;
};

}  // namespace gatherd::core
