#pragma once

#include <list>
#include <set>
#include <unordered_set>

#include "core/reduce/folded_calls.h"
#include "core/relay/routes.h"
#include "core/relay/upward.h"

namespace gatherd::core {

/// The contributions that a relay holds back until all its members of the round have come. It
/// waits only a moment, so the chief knows who has arrived, and names those who have not.
class HeldRounds {
 public:
  /// The references must outlive this.
  HeldRounds(const Routes& routes, KeyRules& rules, Upward& upward)
      : routes_(routes), rules_(rules), upward_(upward) {}

  /// `contribution` is `frame` with its keys. These return false, and hold nothing, for what has
  /// passed before.
  bool add(Time now, proto::Route route, const Bytes& frame,
           const proto::Contribution& contribution);
  /// Its routes must be this relay's.
  bool add(Time now, FoldedRound& folded);

  [[nodiscard]] Time due() const { return due_.empty() ? Time::max() : due_.begin()->first; }
  /// Lets go of the rounds that are due by `until`.
  void release(Time now, Time until);

 private:
  struct Group {
    /// Empty for the whole job, and while they are not known.
    std::vector<proto::RankRun> members;
    /// How many of them are below this relay, as of that version of the routes.
    std::size_t expected = 0;
    std::optional<std::uint64_t> version;
    /// The attempt and the round.
    std::pair<std::uint32_t, std::uint64_t> newest{};
    std::unordered_set<proto::Route> came;
    std::list<FoldedRoundWriter> folds;
    std::vector<std::pair<proto::Route, Bytes>> others;
    Time due = Time::max();
  };

  /// Null if the group is past this round.
  Group* group_for(Time now, const proto::Contribution& contribution);
  static FoldedRoundWriter& fold_for(Group& group, const proto::Contribution& contribution);
  void schedule(Time now, Group& group, const proto::Contribution& contribution);
  void release(Time now, proto::GroupId id, Group& group);

  const Routes& routes_;
  KeyRules& rules_;
  Upward& upward_;
  std::unordered_map<proto::GroupId, Group> groups_;
  std::set<std::pair<Time, proto::GroupId>> due_;
};

}  // namespace gatherd::core
