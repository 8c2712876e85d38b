#include "core/relay/held_rounds.h"

#include <algorithm>

namespace gatherd::core {
namespace {

bool has_rank(const std::vector<proto::RankRun>& runs, Rank rank) {
  const auto after = std::ranges::upper_bound(runs, rank, {}, &proto::RankRun::first);
  if (after == runs.begin()) return false;
  const proto::RankRun& run = *(after - 1);
  return (rank - run.first) % run.stride == 0 && (rank - run.first) / run.stride < run.count;
}

}  // namespace

HeldRounds::Group* HeldRounds::group_for(Time now, const proto::Contribution& contribution) {
  constexpr std::size_t most_groups = 65'536;
  const proto::RoundId& id = contribution.id;
  if (groups_.size() == most_groups && !groups_.contains(id.group)) {
    release(now, Time::max());
    groups_.clear();
  }
  Group& group = groups_[id.group];
  const std::pair round(id.attempt, id.round);
  if (round < group.newest) return nullptr;
  if (std::exchange(group.newest, round) != round) {
    release(now, id.group, group);
    group.came.clear();
  }
  if (group.members.empty() && id.group != proto::whole_job) {
    group.members = contribution.runs.value_or(proto::runs_of(contribution.group.ranks));
    group.version.reset();
  }
  return &group;
}

FoldedRoundWriter& HeldRounds::fold_for(Group& group, const proto::Contribution& contribution) {
  const auto fold = std::ranges::find_if(
      group.folds, [&](const FoldedRoundWriter& known) { return known.fits(contribution); });
  return fold != group.folds.end() ? *fold : group.folds.emplace_back(contribution);
}

bool HeldRounds::add(Time now, proto::Route route, const Bytes& frame,
                     const proto::Contribution& contribution) {
  Group* group = group_for(now, contribution);
  if (group == nullptr || !group->came.insert(route).second) return false;
  if (!can_fold_early(contribution) ||
      !fold_for(*group, contribution).add(route, contribution, rules_))
    group->others.emplace_back(route, frame);
  schedule(now, *group, contribution);
  return true;
}

bool HeldRounds::add(Time now, FoldedRound& folded) {
  Group* group = group_for(now, folded.head);
  if (group == nullptr || std::ranges::any_of(folded.routes, [&](proto::Route route) {
        return group->came.contains(route);
      }))
    return false;
  group->came.insert(folded.routes.begin(), folded.routes.end());
  fold_for(*group, folded.head).add(folded);
  schedule(now, *group, folded.head);
  return true;
}

void HeldRounds::schedule(Time now, Group& group, const proto::Contribution& contribution) {
  if (std::exchange(group.version, routes_.version()) != routes_.version()) {
    group.expected = group.members.empty()
                         ? routes_.present().size()
                         : std::ranges::count_if(routes_.present(), [&](const auto& present) {
                             return has_rank(group.members, present.first);
                           });
  }
  if (group.came.size() >= group.expected) return release(now, contribution.id.group, group);
  // Even a short timeout must not pass while ranks that have arrived are held here.
  const Time due = now + std::min<Duration>(tick, contribution.timeout / 16);
  if (due >= group.due) return;
  due_.erase({std::exchange(group.due, due), contribution.id.group});
  due_.emplace(due, contribution.id.group);
}

void HeldRounds::release(Time now, Time until) {
  while (!due_.empty() && due_.begin()->first <= until) {
    const proto::GroupId id = due_.begin()->second;
    release(now, id, groups_.at(id));
  }
}

void HeldRounds::release(Time now, proto::GroupId id, Group& group) {
  due_.erase({std::exchange(group.due, Time::max()), id});
  for (const FoldedRoundWriter& fold : std::exchange(group.folds, {})) {
    if (!fold.empty()) upward_.add_fold(now, true, fold.finish());
  }
  for (const auto& [route, frame] : std::exchange(group.others, {})) upward_.add(now, route, frame);
}

}  // namespace gatherd::core
