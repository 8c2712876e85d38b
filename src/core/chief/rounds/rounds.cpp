#include "core/chief/rounds/rounds.h"

#include <fmt/format.h>

#include <algorithm>

namespace gatherd::core {

Rounds::Rounds(const RoundsView& attempt)
    : attempt_(attempt), groups_made_by_(attempt.roster.all().size()) {}

std::string Rounds::objection_to(Rank from, const proto::Contribution& contribution) const {
  const proto::GroupSpec& spec = contribution.group;
  const auto known = groups_.find(contribution.id.group);
  const bool is_known = known != groups_.end();
  const Ranks& members = is_known ? known->second.ranks() : ranks_of(spec);
  if (is_known ? known->second.spec().name != spec.name ||
                     (!contribution.runs && known->second.spec().ranks != spec.ranks)
               : spec.id() != contribution.id.group) {
    return "the group's id does not match its name and ranks";
  }
  if (members.back() >= attempt_.roster.size()) return "the group has a rank beyond the job's size";
  if (!std::ranges::binary_search(members, from)) return "the sender is not in the group";
  const proto::Call& call = contribution.call;
  if (call.root && !std::ranges::binary_search(members, *call.root)) {
    return "the root is not in the group";
  }
  if (call.kind == proto::CallKind::log) return "log batches belong in group 0";
  if (contribution.payload.size() > limits::inline_payload_bytes) {
    return fmt::format("a payload over {} bytes must wait to be fetched",
                       limits::inline_payload_bytes);
  }
  if (!is_known && groups_made_by_[static_cast<std::size_t>(from)] >= limits::groups_per_rank) {
    return fmt::format("a rank may use at most {} groups", limits::groups_per_rank);
  }
  return {};
}

bool Rounds::spell_out_members(proto::Contribution& contribution) const {
  if (!contribution.runs || groups_.contains(contribution.id.group)) return true;
  contribution.group.ranks = proto::ranks_in(*contribution.runs, limits::world_size);
  return !contribution.runs->empty();
}

void Rounds::receive(Time now, Rank from, proto::Contribution&& contribution) {
  const proto::RoundId id = contribution.id;
  if (!spell_out_members(contribution)) return attempt_.send(from, proto::UnknownKeys{id});
  if (const std::string objection = objection_to(from, contribution); !objection.empty()) {
    const std::string reason =
        fmt::format("{} from rank {}: {}", to_string(contribution.call), from, objection);
    attempt_.listener.note_refusal(now, reason);
    attempt_.send(from,
                  proto::Ack{.id = id, .failure = {{proto::FailureKind::refused, {from}, reason}}});
    return;
  }
  if (!key_sets_.resolve(from, contribution)) return attempt_.send(from, proto::UnknownKeys{id});
  GroupRounds& group = group_for(from, contribution);
  if (auto repetition = key_sets_.remember(from, contribution))
    return group.receive(now, from, std::move(*repetition));
  group.receive(now, from, std::move(contribution));
}

bool Rounds::receive(Time now, const Ranks& senders, FoldedRound& folded) {
  if (!spell_out_members(folded.head) || !objection_to(senders[0], folded.head).empty())
    return false;
  GroupRounds& group = group_for(senders[0], folded.head);
  folded.head.group = {};
  return group.receive(now, senders, folded);
}

GroupRounds& Rounds::group_for(Rank from, const proto::Contribution& contribution) {
  const proto::RoundId id = contribution.id;
  auto group = groups_.find(id.group);
  if (group == groups_.end()) {
    const std::uint64_t first_round = attempt_.resumed ? id.round : 0;
    group = groups_.try_emplace(id.group, attempt_, contribution.group, first_round).first;
    ++groups_made_by_[static_cast<std::size_t>(from)];
    if (auto ended = ended_early_.extract(id.group)) group->second.end(std::move(ended.mapped()));
  }
  return group->second;
}

void Rounds::advance(Time now) {
  for (auto& [id, group] : groups_) group.advance(now);
}

void Rounds::add_to(JobStatus& status, Time now) const {
  for (const auto& [id, group] : groups_) group.add_to(status, now);
}

std::vector<Wait> Rounds::waits(Time now) const {
  std::vector<Wait> waits;
  for (const auto& [id, group] : groups_) group.add_waits(waits, now);
  return waits;
}

GroupRounds* Rounds::group_of(Rank rank, proto::GroupId id) {
  const auto found = groups_.find(id);
  return found != groups_.end() && found->second.has_member(rank) ? &found->second : nullptr;
}

void Rounds::end_group(Time now, Rank from, proto::GroupId id) {
  proto::Failure failure{
      proto::FailureKind::chief_lost,
      {},
      fmt::format("{} lost touch with the chief, which ended this group's collectives",
                  attempt_.roster.name(from))};
  if (!attempt_.roster[from].failure.empty()) {
    failure = {proto::FailureKind::rank_lost, {from}, attempt_.roster.whereabouts(from, now)};
  }
  if (GroupRounds* group = group_of(from, id)) {
    group->end(std::move(failure));
  } else if (std::size_t& made = groups_made_by_[static_cast<std::size_t>(from)];
             !groups_.contains(id) && made < limits::groups_per_rank) {
    if (ended_early_.emplace(id, std::move(failure)).second) ++made;
  }
}

}  // namespace gatherd::core
