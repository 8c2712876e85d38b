#pragma once

#include <memory>
#include <vector>

#include "core/chief/shared/budget.h"
#include "core/chief/shared/log_stream.h"
#include "core/reduce/tally.h"

namespace gatherd::core {

struct HeldBatch {
  proto::LogBatch batch;
  Budget::Lease lease;
};

/// What the chief's bookkeeping for one call counts for in its memory.
inline constexpr std::size_t bytes_per_call = 320;

/// Who has made a call, and where it stands among that sender's calls.
struct Caller {
  Rank rank = 0;
  std::shared_ptr<Track> track{};
  CallSet::Span positions{};
};

/// One call of `log` as it reaches a phase.
struct LoggedArrival {
  /// One, or the ranks of a party in a relay's `FoldedBatches`.
  std::span<const Caller> callers;
  /// Null for a relay's call.
  std::shared_ptr<const HeldBatch> batch;
  const proto::LoggedCall* call = nullptr;
  /// For a relay's call: who has sent each batch of the fold.
  std::span<const Rank> relayed_senders{};

  [[nodiscard]] Rank sender() const { return callers.front().rank; }
  void record() const {
    for (const Caller& caller : callers) caller.track->record(caller.positions);
  }
};

/// Calls of `log` that always go into the same row. While they are few they wait in their batches,
/// which takes a tenth of the memory of a tally. From then on, each is added to one as it arrives.
class PassCalls {
 public:
  /// `newcomers` of its callers have no call here yet.
  void add(LoggedArrival arrival, std::size_t newcomers, Budget& memory, KeyRules& rules);
  /// Marks its calls as being in the record.
  void record();
  /// One row of the calls of all `parts`. A sender's calls count in the order of the parts.
  static Combined combine(std::span<const PassCalls* const> parts, const Ranks& members,
                          KeyRules& rules);

  /// Its time and all its values, to outlast this chief. None of its senders may be a guest.
  void write(proto::Writer& out, KeyRules& rules) const;
  /// Into an empty one, to which more may then be added. Throws `Malformed`.
  void read(proto::Reader& in, std::size_t world_size, Budget& memory);

  /// Of its latest call, in seconds since the Unix epoch.
  [[nodiscard]] double time() const { return time_; }
  [[nodiscard]] std::size_t bytes() const;

 private:
  struct Waiting {
    Rank sender;
    std::shared_ptr<const HeldBatch> batch;
    const proto::LoggedCall* call;
  };

  struct Unrecorded {
    std::shared_ptr<Track> track;
    CallSet::Span calls;
  };

  [[nodiscard]] bool needs_tally(const Budget& memory) const;
  void add_waiting_to(Tally& tally, KeyRules& rules) const;
  void add_to(Tally& tally, KeyRules& rules) const;
  [[nodiscard]] bool is_due_for_compaction(const Budget& memory) const;
  void compact(KeyRules& rules);

  /// Empty once there is a tally.
  std::vector<Waiting> waiting_;
  std::size_t waiting_bytes_ = 0;
  std::unique_ptr<Tally> tally_;
  /// Compaction leaves at least so many.
  std::size_t fewest_calls_ = 0;
  Budget::Lease lease_;
  std::vector<Unrecorded> unrecorded_;
  double time_ = 0;
};

}  // namespace gatherd::core
