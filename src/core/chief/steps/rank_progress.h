#pragma once

#include <deque>

#include "core/chief/membership/attempt_view.h"
#include "proto/log_batch.h"

namespace gatherd::core {

/// A row that is yet to be written.
struct RowWait {
  std::uint64_t id = 0;
  std::int64_t step = 0;
  /// Of the call that began it.
  std::uint32_t pass = 0;
  Time opened{};
  /// When patience ends. It starts when the first rank finishes the step.
  std::optional<Time> due{};
  /// If the first rank had gone back to this step, how far it had been. Else -1.
  std::int64_t reach = -1;
  /// By rank. Empty while only guests have come.
  std::vector<bool> came{};
};

/// Where each rank is in one phase, and so whom a row waits for.
class RankProgress {
 public:
  /// `attempt` must outlive this.
  RankProgress(Time now, const AttemptView& attempt, std::string phase);

  struct Place {
    std::int64_t highest = -1;
    /// It has finished every step up to this one.
    std::int64_t finished = -1;
    /// Of its latest call.
    std::int64_t step = -1;
    std::uint32_t pass = 0;
    bool committed = false;
    bool went_back = false;
  };

  const Place& operator[](Rank rank) const { return places_[static_cast<std::size_t>(rank)]; }

  void note(Rank rank, const proto::LoggedCall& call);
  void note_close(Rank rank);
  /// The sender has dropped calls for some of the steps from `first` to `last`.
  void note_gap(Rank sender, std::int64_t first, std::int64_t last);

  /// Whether every rank that is waited for has finished it.
  bool is_complete(Time now, const RowWait& wait, std::uint32_t lane);
  [[nodiscard]] Ranks missing(const RowWait& wait, std::uint32_t lane) const;
  [[nodiscard]] Ranks with_gap_at(std::int64_t step) const;

 private:
  struct Gap {
    Rank sender;
    std::int64_t first;
    std::int64_t last;
  };

  [[nodiscard]] bool has_finished(Rank rank, const RowWait& wait, std::uint32_t lane) const;
  [[nodiscard]] bool is_awaited(Time now, Rank rank) const;
  [[nodiscard]] bool is_missed(Rank rank, std::int64_t step) const;

  const AttemptView& attempt_;
  std::string phase_;
  Time began_;
  std::vector<Place> places_;
  std::deque<Gap> gaps_;
  /// The rank that held up a row last time, and probably still does.
  Rank straggler_ = 0;
};

}  // namespace gatherd::core
