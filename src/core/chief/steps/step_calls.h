#pragma once

#include <map>

#include "core/chief/steps/pass_calls.h"

namespace gatherd::core {

/// The calls of `log` for one step, pass by pass.
///
/// Where ranks have gone over the step `depth` times again, a call's *lane* is the lesser of that
/// and its pass. Each lane is a row of its own.
class StepCalls {
 public:
  /// Names the wait that ends with a call's row.
  using WaitId = std::uint64_t;

  static constexpr std::uint32_t kept_passes = 8;

  struct Lane {
    Combined combined{};
    double time = 0;
    /// Whether an earlier row had some of its calls, and some of its ranks' calls.
    bool amends = false;
    bool had_ranks = false;
  };

  /// `memory` must outlive this.
  void add(LoggedArrival arrival, WaitId wait, Budget& memory, KeyRules& rules);

  /// The lanes that have calls of that wait which no row has yet, in rising order.
  [[nodiscard]] std::vector<std::uint32_t> unwritten_lanes(WaitId wait, std::uint32_t depth) const;
  /// Combines all the lane's calls, and marks them as recorded.
  Lane write(std::uint32_t lane, std::uint32_t depth, const Ranks& members, KeyRules& rules);

  /// Whether a row has mixed calls that a new `depth` puts apart. Those of the new lane are then
  /// unwritten again.
  bool separate(std::uint32_t depth, WaitId wait);
  /// The ranks whose calls with the lane's first key are all in lower lanes.
  [[nodiscard]] Ranks left_behind(std::uint32_t lane) const;
  /// Keeps a step that is logged over and over from growing.
  void forget_old_passes(std::uint32_t depth);

  [[nodiscard]] std::size_t bytes() const;

 private:
  struct Pass {
    PassCalls calls;
    std::vector<WaitId> waits;
    /// Whether some of its calls are in a row, and wait for no other.
    bool has_settled_calls = false;
  };

  std::map<std::uint32_t, Pass> passes_;
};

}  // namespace gatherd::core
