#pragma once

#include "core/chief/diagnosis/wait_graph.h"

namespace gatherd::core {

/// Sorts the ranks that have failed by what their last words say about who began it.
class Endings {
 public:
  /// The references must outlive this.
  Endings(const Roster& roster, const WaitGraph& graph);

  [[nodiscard]] bool any() const { return !failed_.empty(); }

  /// The first failure that no other rank can have caused.
  [[nodiscard]] std::optional<Finding> own_failure() const;
  /// A rank that aborted first, in a collective whose watchdog was not the reason. That needs the
  /// other ranks' places.
  [[nodiscard]] std::optional<Finding> early_abort() const;
  /// Whether all that have ended so far have handled a request to stop, as the rest may yet do.
  /// Those that were killed later count as such, since a rank in a collective runs no handler.
  [[nodiscard]] bool may_be_stopping() const;
  /// If a request to stop came before any other failure: `stopped` if it went to the whole job, and
  /// else the failure of the ranks that got it.
  [[nodiscard]] std::optional<Finding> stop_from_outside() const;
  /// `stopped`, for these ranks in rising order.
  [[nodiscard]] Finding stop_of(Ranks ranks) const;
  /// The candidates, for when every failure looks like that of a victim.
  [[nodiscard]] Finding unexplained() const;

  /// Whether a watchdog has ended the job, which hits the cause and its victims in any order.
  [[nodiscard]] bool has_timed_out() const { return watchdog_ == Watchdog::has_fired; }
  [[nodiscard]] bool was_first(Rank rank) const {
    return any() && failed_[0].rank == rank && !has_timed_out();
  }
  /// `ranks` must have failed in the same way.
  [[nodiscard]] Finding finding_on(Ranks ranks) const;
  [[nodiscard]] bool has_missed_a_peer(Rank rank) const;
  /// Whether it aborted or exited without a word, as a victim may.
  [[nodiscard]] bool gave_no_reason(Rank rank) const;

 private:
  enum class Manner : std::uint8_t { own, told_to_stop, as_victim };
  enum class Watchdog : std::uint8_t { unknown, is_not_due, may_be_due, has_fired };

  struct Failed {
    Rank rank;
    const Ending* ending;
    Manner manner;
  };

  [[nodiscard]] Watchdog watchdog_at(Time when) const;
  [[nodiscard]] Manner manner_of(const Failed& failed) const;

  const Roster& roster_;
  const WaitGraph& graph_;
  /// When the first rank ended, if that was by SIGABRT.
  Watchdog watchdog_ = Watchdog::unknown;
  /// In the order in which that was noticed.
  std::vector<Failed> failed_;
};

}  // namespace gatherd::core
