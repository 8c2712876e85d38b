#pragma once

#include <map>

#include "core/chief/rounds/group_rounds.h"
#include "core/chief/rounds/key_set_table.h"

namespace gatherd::core {

/// The collectives of one attempt: finds each message's group, and makes groups on first use.
class Rounds {
 public:
  explicit Rounds(const RoundsView& attempt);

  void receive(Time now, Rank from, proto::Contribution&& contribution);
  [[nodiscard]] std::optional<Repetition> recall(Rank from, proto::Repeat&& repeat) const {
    return key_sets_.recall(from, std::move(repeat));
  }
  /// What `recall` has returned.
  void receive(Time now, Rank from, Repetition&& repetition) {
    groups_.at(repetition.head->first.id.group).receive(now, from, std::move(repetition));
  }
  /// False, and no sender has arrived, unless all can.
  bool receive(Time now, const Ranks& senders, FoldedRound& folded);
  void advance(Time now);
  void add_to(JobStatus& status, Time now) const;
  /// Who waits for whom, or last did so in vain.
  [[nodiscard]] std::vector<Wait> waits(Time now) const;

  /// Null unless the group exists and `rank` is a member.
  GroupRounds* group_of(Rank rank, proto::GroupId id);

  /// A member has given up on the group, so the others must not wait for it.
  void end_group(Time now, Rank from, proto::GroupId id);

 private:
  [[nodiscard]] const Ranks& ranks_of(const proto::GroupSpec& spec) const {
    return spec.ranks.empty() ? attempt_.roster.all() : spec.ranks;
  }
  /// Gives a contribution to a new group the ranks that its runs stand for. False if it has none.
  bool spell_out_members(proto::Contribution& contribution) const;
  GroupRounds& group_for(Rank from, const proto::Contribution& contribution);
  /// Empty if the contribution is acceptable.
  [[nodiscard]] std::string objection_to(Rank from, const proto::Contribution& contribution) const;

  const RoundsView attempt_;
  std::map<proto::GroupId, GroupRounds> groups_;
  /// Groups that a member ended before this chief heard of them.
  std::map<proto::GroupId, proto::Failure> ended_early_;
  std::vector<std::size_t> groups_made_by_;
  KeySetTable key_sets_;
};

}  // namespace gatherd::core
