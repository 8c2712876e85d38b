#pragma once

#include <memory>
#include <vector>

#include "core/chief/shared/budget.h"
#include "core/chief/shared/log_stream.h"
#include "core/reduce/early_fold.h"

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
  /// Instead of `batch`, if a relay has folded the call's values. Only while it is being added.
  SentFold* sent = nullptr;
};

/// The calls of `log` for one step. While they are few they stay encoded, which takes a tenth of
/// the memory of a total. From then on, each is folded as it arrives.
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

  /// `memory` and `rules` must outlive this.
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
  static constexpr WaitId no_wait = 0;

  struct Folded {
    EarlyFold::Outline outline{};
    std::vector<CallSet::Span> more_places{};
  };

  /// One call in `batch`, or any number of a sender's in `folded`.
  struct Entry : LoggedArrival {
    proto::Pass pass;
    double time = 0;
    WaitId wait = no_wait;
    bool was_written = false;
    std::unique_ptr<Folded> folded{};

    [[nodiscard]] std::size_t bytes() const;
    /// Takes over all but the values.
    void absorb(const Entry& later);
    void record();
  };

  struct Early {
    Early(Budget& budget, KeyRules& rules) : memory(budget), fold(&rules) {}

    Budget& memory;
    EarlyFold fold;
    /// Of the entries that are folded.
    std::size_t entry_bytes = 0;
    Budget::Lease lease;
    bool takes_every_call = false;
  };

  template <class Visitor>
  void for_each_value(const Entry& entry, Visitor&& visitor) const;
  [[nodiscard]] bool would_shrink_if_folded(const Budget& memory) const;
  [[nodiscard]] bool is_due_for_compaction(const Budget& memory) const;
  void sort();
  void fold(Entry& entry);
  /// Leaves them all in the first.
  void fold_together(std::span<Entry> entries);
  /// Makes one entry of each sender's calls.
  void compact();
  void measure();
  void renew_lease();

  std::vector<Entry> entries_;
  std::size_t encoded_bytes_ = 0;
  std::size_t compacted_ = 0;
  std::unique_ptr<Early> early_;
};

}  // namespace gatherd::core
