#include "core/chief/diagnosis/skipped_call.h"

#include <algorithm>
#include <map>

namespace gatherd::core {
namespace {

/// The size and the stride of a group, which all groups along one axis share.
using Axis = std::pair<Rank, Rank>;

struct Standing {
  std::map<Axis, std::uint64_t> entered;
  const Wait* wait;

  friend auto operator<=>(const Standing&, const Standing&) = default;
};

bool contradict(const Standing& a, const Standing& b) {
  bool is_ahead = false;
  bool is_behind = false;
  for (const auto& [axis, own] : a.entered) {
    const auto other = b.entered.find(axis);
    if (other == b.entered.end()) continue;
    is_ahead = is_ahead || own > other->second;
    is_behind = is_behind || own < other->second;
  }
  return a.wait == b.wait ? is_ahead || is_behind : is_ahead && is_behind;
}

}  // namespace

Ranks ranks_that_skipped(const Roster& roster, const WaitGraph& graph) {
  constexpr std::size_t most_standings = 256;
  std::map<Standing, Ranks> by_standing;
  for (const Rank rank : roster.all()) {
    const auto& groups = roster[rank].vitals.groups;
    if (!groups || !graph.waits_in_any(rank)) continue;
    Standing standing{{}, graph.wait_of(rank)};
    for (const proto::JobGroup& group : *groups) {
      const auto run =
          group.members.empty() ? proto::RankRun{0, 1, roster.size()} : group.members[0];
      if (group.entered > 0) standing.entered[{run.count, run.stride}] += group.entered;
    }
    by_standing[std::move(standing)].push_back(rank);
    if (by_standing.size() > most_standings) return {};
  }
  std::size_t twice_all = 0;
  std::map<const Ranks*, std::size_t> contradictions;
  for (const auto& [standing, ranks] : by_standing) {
    for (const auto& [other, others] : by_standing) {
      const std::size_t pairs = contradict(standing, other) ? ranks.size() * others.size() : 0;
      contradictions[&ranks] += pairs;
      twice_all += pairs;
    }
  }
  // Where two sides contradict only each other, the smaller one is at fault.
  std::vector<const Ranks*> suspects;
  for (const auto& [ranks, pairs] : contradictions) {
    if (pairs > 0 && 2 * pairs == twice_all) suspects.push_back(ranks);
  }
  std::ranges::sort(suspects, {}, [](const Ranks* ranks) { return ranks->size(); });
  if (suspects.empty() || (suspects.size() > 1 && suspects[0]->size() == suspects[1]->size()))
    return {};
  return *suspects[0];
}

}  // namespace gatherd::core
