#pragma once

#include "core/chief/steps/phase_steps.h"
#include "core/reduce/folded_calls.h"

namespace gatherd::core {

/// Takes a relay's fold of log batches into the phases. A call goes there once for its whole party.
class FoldArrival {
 public:
  /// Null for a phase too many.
  using PhaseNamed = std::function<PhaseSteps*(std::string_view)>;

  /// `senders` has the rank of each batch, and `streams` are those of all ranks. All three must
  /// outlive this.
  FoldArrival(const FoldedBatches& folded, const Ranks& senders, std::span<LogStream> streams)
      : folded_(folded), senders_(senders), streams_(streams), parties_(folded.parties.size()) {}

  /// Whether the totals can be used: no call has come before, and each tally belongs in one row.
  bool is_all_new(AttemptNumber attempt, const PhaseNamed& phase_named);
  /// Only if it is. Returns the phases that got calls, some of them repeatedly.
  std::vector<PhaseSteps*> take(Time now);

 private:
  /// A party's ranks in one phase.
  struct InPhase {
    PhaseSteps* steps = nullptr;
    std::vector<Caller> callers{};
  };

  struct Party {
    /// For each of its batches, the sender, and the position of the first call.
    std::vector<std::pair<Rank, std::uint64_t>> batches;
    std::map<std::uint32_t, InPhase> phases;
  };

  LogStream& stream_of(Rank rank) { return streams_[static_cast<std::size_t>(rank)]; }
  bool find_tracks(Party& party, std::uint32_t phase, const PhaseNamed& phase_named);
  bool is_in_the_others_pass(const InPhase& phase, const proto::LoggedCall& call);

  const FoldedBatches& folded_;
  const Ranks& senders_;
  std::span<LogStream> streams_;
  std::vector<Party> parties_;
  /// By phase and serial.
  std::map<std::pair<std::uint32_t, std::uint32_t>, SharedPass> passes_;
};

}  // namespace gatherd::core
