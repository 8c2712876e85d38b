#include "core/chief/steps/fold_arrival.h"

#include <algorithm>

namespace gatherd::core {

bool FoldArrival::is_all_new(AttemptNumber attempt, const PhaseNamed& phase_named) {
  Ranks sorted = senders_;
  std::ranges::sort(sorted);
  if (std::ranges::adjacent_find(sorted) != sorted.end()) return false;
  for (std::size_t i = 0; i < senders_.size(); ++i) {
    const FoldedBatches::Batch& batch = folded_.batches[i];
    if (!stream_of(senders_[i]).is_next(batch.round, batch.follows)) return false;
    parties_[batch.party].batches.emplace_back(senders_[i], batch.round << index_bits);
  }
  for (std::size_t number = 0; number < parties_.size(); ++number) {
    Party& party = parties_[number];
    if (folded_.parties[number].attempt != attempt) return false;
    std::uint64_t index = 0;
    for (const proto::LoggedCall& call : folded_.parties[number].calls) {
      if (!party.phases.contains(call.phase) && !find_tracks(party, call.phase, phase_named))
        return false;
      const InPhase& phase = party.phases.at(call.phase);
      if (!is_in_the_others_pass(phase, call)) return false;
      for (std::size_t i = 0; i < phase.callers.size(); ++i) {
        if (phase.callers[i].track->is_recorded(party.batches[i].second + index)) return false;
      }
      ++index;
    }
  }
  return true;
}

bool FoldArrival::find_tracks(Party& party, std::uint32_t phase, const PhaseNamed& phase_named) {
  const std::string_view name = folded_.phases[phase];
  auto& [steps, callers] = party.phases[phase];
  callers.reserve(party.batches.size());
  for (const auto& [rank, position] : party.batches) {
    callers.push_back({rank, stream_of(rank).track(name)});
    if (!callers.back().track) return false;
  }
  steps = phase_named(name);
  return steps != nullptr;
}

// A relay adds up the calls that tell the same pass, which for the job may be different ones.
bool FoldArrival::is_in_the_others_pass(const InPhase& phase, const proto::LoggedCall& call) {
  if (call.pass.serial == 0) return true;
  SharedPass& others = passes_[{call.phase, call.pass.serial}];
  return std::ranges::all_of(phase.callers, [&](const Caller& caller) {
    const SharedPass own = phase.steps->passes().known(caller.rank, call.pass.serial);
    if (!others) others = own;
    return own && own == others;
  });
}

std::vector<PhaseSteps*> FoldArrival::take(Time now) {
  for (std::size_t i = 0; i < senders_.size(); ++i)
    stream_of(senders_[i]).take(folded_.batches[i].round, folded_.batches[i].follows);
  std::vector<PhaseSteps*> touched;
  for (std::size_t number = 0; number < parties_.size(); ++number) {
    Party& party = parties_[number];
    std::uint64_t index = 0;
    for (const proto::LoggedCall& call : folded_.parties[number].calls) {
      auto& [steps, callers] = party.phases.at(call.phase);
      for (std::size_t i = 0; i < callers.size(); ++i)
        callers[i].positions = callers[i].track->take(party.batches[i].second + index);
      steps->add(now, {callers, nullptr, &call, senders_}, false);
      ++index;
    }
    for (const auto& [name, phase] : party.phases) touched.push_back(phase.steps);
  }
  return touched;
}

}  // namespace gatherd::core
