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
  /// The ranks that were told to stop, if that came before any other failure.
  [[nodiscard]] std::optional<Finding> stop_from_outside() const;
  /// The candidates, for when every failure looks like that of a victim.
  [[nodiscard]] Finding unexplained() const;

  [[nodiscard]] bool was_first(Rank rank) const { return any() && failed_[0].rank == rank; }
  /// `ranks` must have failed in the same way.
  [[nodiscard]] Finding finding_on(Ranks ranks) const;
  [[nodiscard]] bool has_missed_a_peer(Rank rank) const;

 private:
  enum class Manner : std::uint8_t { own, told_to_stop, as_victim };

  struct Failed {
    Rank rank;
    const Ending* ending;
    Manner manner;
  };

  const Roster& roster_;
  /// In the order in which that was noticed.
  std::vector<Failed> failed_;
};

}  // namespace gatherd::core
