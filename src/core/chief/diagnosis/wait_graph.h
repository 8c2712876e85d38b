#pragma once

#include "core/chief/diagnosis/evidence.h"

namespace gatherd::core {

/// Whether the rank told of its calls before it was settled, and is so now. See `WaitGraph`.
bool has_told_too_early(const Seat& seat);

/// Who waits for whom, in gatherd's rounds and in the job's own collectives alike.
///
/// A rank is *held* if it waits for another. A *root* is waited for and not held, so waits that
/// lead through several groups end at it. Where ranks are held and there is no root, they wait for
/// each other in a ring, or behind a *jam*: a collective that all its members have at the head of
/// their queues, and none has finished.
///
/// NCCL's calls are only enqueued, so a rank has not entered one while an older call of its own is
/// unfinished. Completion is noticed late, so this counts only if the rank was *settled* as it
/// told: its recorder had not changed for longer than that delay. A settled rank is *behind* if it
/// has not finished a collective that a peer has. Nobody holds it then, whatever else it has
/// enqueued.
class WaitGraph {
 public:
  struct Root {
    Rank rank;
    /// The longest of the waits that are surest to be for it.
    const Wait* wait;
    /// If not, it may have entered the collective and been unable to say so.
    bool has_told_its_place;
  };

  explicit WaitGraph(const Evidence& evidence);
  WaitGraph(const WaitGraph&) = delete;
  WaitGraph& operator=(const WaitGraph&) = delete;
  ~WaitGraph() = default;

  [[nodiscard]] const std::vector<Wait>& waits() const { return waits_; }
  [[nodiscard]] bool waits_in_any(Rank rank) const { return wait_of_[rank] != nullptr; }
  /// Null if it is in none.
  [[nodiscard]] const Wait* wait_of(Rank rank) const { return wait_of_[rank]; }
  [[nodiscard]] std::vector<Root> roots() const;
  /// The ranks that are both held and waited for, with their own waits.
  [[nodiscard]] std::vector<std::pair<Rank, const Wait*>> ring() const;

 private:
  std::vector<Wait> waits_;
  /// For each rank: one that it is in, and if it is held, one that holds it.
  std::vector<const Wait*> wait_of_;
  /// For each rank, the longest of the waits that are surest to be for it.
  std::vector<const Wait*> wait_for_;
  std::vector<bool> is_jammed_;
};

}  // namespace gatherd::core
