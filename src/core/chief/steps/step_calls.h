#pragma once

#include <memory>
#include <vector>

#include "core/chief/shared/budget.h"
#include "core/chief/shared/log_stream.h"
#include "core/reduce/combiner.h"
#include "core/reduce/metric_table.h"

namespace gatherd::core {

struct HeldBatch {
  proto::LogBatch batch;
  Budget::Lease lease;
};

/// What the chief's bookkeeping for one call counts for in its memory.
inline constexpr std::size_t bytes_per_call = 320;

/// One call of `log` as it reaches a phase.
struct LoggedArrival {
  Rank sender = 0;
  std::shared_ptr<const HeldBatch> batch;
  const proto::LoggedCall* call = nullptr;
  std::shared_ptr<Track> track;
  CallSet::Span places{};
};

/// The calls of `log` for one step. They stay encoded, because ranks are folded in rank order and
/// an encoded value is an eighth of the size.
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

  void add(LoggedArrival arrival, WaitId wait, Budget& memory);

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
  static constexpr WaitId no_wait = 0;

  struct Folded {
    MetricTable table;
    std::size_t bytes = 0;
    Budget::Lease lease;
    std::vector<CallSet::Span> more_places;
  };

  /// One call in `batch`, or several in `folded`.
  struct Entry : LoggedArrival {
    proto::Pass pass;
    double time = 0;
    WaitId wait = no_wait;
    bool was_written = false;
    std::unique_ptr<Folded> folded{};

    template <class Visitor>
    void for_each_value(Visitor&& visitor) const;
    void absorb(const Entry& later);
    void record();
  };

  void sort();
  void compact(Budget& memory);

  std::vector<Entry> entries_;
  std::size_t next_compaction_ = 64;
};

}  // namespace gatherd::core
