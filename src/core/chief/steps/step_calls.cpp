#include "core/chief/steps/step_calls.h"

#include <algorithm>

#include "core/senders.h"

namespace gatherd::core {

void StepCalls::add(LoggedArrival arrival, WaitId wait, Budget& memory, KeyRules& rules) {
  Pass& pass = passes_[arrival.call->pass.number];
  if (std::ranges::count(pass.waits, wait) == 0) pass.waits.push_back(wait);
  pass.calls.add(std::move(arrival), memory, rules);
}

std::vector<std::uint32_t> StepCalls::unwritten_lanes(WaitId wait, std::uint32_t depth) const {
  std::vector<std::uint32_t> lanes;
  for (const auto& [number, pass] : passes_) {
    const std::uint32_t lane = std::min(number, depth);
    if (std::ranges::count(pass.waits, wait) > 0 && (lanes.empty() || lanes.back() != lane))
      lanes.push_back(lane);
  }
  return lanes;
}

StepCalls::Lane StepCalls::write(std::uint32_t lane, std::uint32_t depth, const Ranks& members,
                                 KeyRules& rules) {
  Lane result;
  std::vector<const PassCalls*> parts;
  for (auto& [number, pass] : passes_) {
    if (std::min(number, depth) != lane) continue;
    result.time = std::max(result.time, pass.calls.time());
    result.amends = result.amends || pass.calls.was_recorded();
    result.had_ranks = result.had_ranks || pass.calls.had_ranks();
    parts.push_back(&pass.calls);
    pass.calls.record();
    pass.waits.clear();
    pass.has_settled_calls = true;
  }
  result.combined = PassCalls::combine(parts, members, rules);
  return result;
}

bool StepCalls::separate(std::uint32_t depth, WaitId wait) {
  const auto first_new = passes_.lower_bound(depth);
  const auto is_written = [](const auto& pass) { return pass.second.calls.was_recorded(); };
  if (std::none_of(passes_.begin(), first_new, is_written)) return false;
  bool was_mixed = false;
  for (auto& [number, pass] : std::ranges::subrange(first_new, passes_.end())) {
    if (!std::exchange(pass.has_settled_calls, false)) continue;
    pass.waits.push_back(wait);
    was_mixed = true;
  }
  return was_mixed;
}

Ranks StepCalls::left_behind(std::uint32_t lane) const {
  std::map<Rank, std::string_view> below;
  std::map<Rank, std::string_view> in_lane;
  for (const auto& [number, pass] : passes_) {
    pass.calls.for_each_first_key([&, is_below = number < lane](Rank sender, std::string_view key) {
      if (is_below) below[sender] = key;
      if (!is_below) in_lane.try_emplace(sender, key);
    });
  }
  Ranks ranks;
  for (const auto& [sender, key] : below) {
    if (!in_lane.empty() && !in_lane.contains(sender) && !is_guest(sender) &&
        key == in_lane.begin()->second)
      ranks.push_back(sender);
  }
  return ranks;
}

void StepCalls::forget_old_passes(std::uint32_t depth) {
  auto pass = passes_.upper_bound(0);
  while (pass != passes_.end() && std::uint64_t{pass->first} + kept_passes < depth &&
         pass->second.waits.empty())
    pass = passes_.erase(pass);
}

std::size_t StepCalls::bytes() const {
  std::size_t bytes = 0;
  for (const auto& [number, pass] : passes_) bytes += pass.calls.bytes();
  return bytes;
}

}  // namespace gatherd::core
