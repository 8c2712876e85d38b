// What the chief does with the frames of relays. It accepts a fold whole or not at all: its totals
// are of no use if even one of its parts has come before. The ranks then send theirs again, and no
// relay folds a part twice.
#include <algorithm>

#include "core/chief/chief_machine.h"

namespace gatherd::core {

proto::RelayTerms ChiefMachine::relay_terms() const {
  const ChiefSettings& settings = context_.settings;
  return {.chief_id = identity_.chief_id,
          .heartbeat_timeout = identity_.heartbeat_timeout,
          .most_children = settings.relay_children,
          .per_rank = settings.per_rank,
          .headline = settings.headline,
          .declines = settings.relays == RelayUse::off || !context_.may_fold};
}

void ChiefMachine::unpack(Time now, const Peer& from, const proto::Bundle& bundle) {
  if (RelayLinks::is_relayed(from)) throw Malformed("a bundle holds another");
  const auto link = context_.relays.hear(now, from, context_.out);
  if (!link) return;
  for (const auto& [route, frame] : bundle.items)
    receive_frame(now, RelayLinks::peer_of(*link, route), bundle.frames[frame], link);
}

template <class Parts, class RouteOf>
std::optional<Ranks> ChiefMachine::ranks_behind(RelayLinks::LinkId link, AttemptNumber attempt,
                                                const Parts& parts, RouteOf route_of) const {
  Ranks ranks;
  ranks.reserve(parts.size());
  for (const auto& part : parts) {
    const auto* seated = seating_.find(link, std::invoke(route_of, part));
    if (seated == nullptr || seated->attempt != attempt) return std::nullopt;
    ranks.push_back(seated->rank);
  }
  return ranks;
}

void ChiefMachine::receive_relayed(Time now, RelayLinks::LinkId link, const proto::Folded& folded) {
  const bool is_for_this_chief = folded.chief_id == identity_.chief_id;
  if (folded.is_round) {
    FoldedRound round(folded.body);
    context_.relays.expect_reply(now, link);
    const proto::RoundId id = round.head.id;
    const auto ranks = ranks_behind(link, id.attempt, round.routes, std::identity());
    if (is_for_this_chief && ranks && attempts_.at(id.attempt).take(now, *ranks, round)) return;
    const Bytes again = proto::encode(proto::UnknownKeys{id});
    for (const proto::Route route : round.routes)
      context_.out.send(RelayLinks::peer_of(link, route), again);
    return;
  }
  const FoldedBatches steps(folded.body);
  const Peer relay = RelayLinks::peer_of(link, proto::own_route);
  const AttemptNumber attempt = steps.parties.front().attempt;
  const auto ranks = ranks_behind(link, attempt, steps.batches, &FoldedBatches::Batch::route);
  if (!is_for_this_chief || !ranks || !attempts_.at(attempt).take(now, relay, *ranks, steps))
    context_.out.send(relay, proto::UnknownKeys{steps.id});
}

void ChiefMachine::receive_relayed(Time now, const Peer& from, const proto::Death& death) {
  for (auto& [number, attempt] : attempts_) {
    if (death.rank < 0 || death.rank >= attempt.roster().size() ||
        attempt.roster()[death.rank].incarnation != death.incarnation)
      continue;
    const std::optional<Bytes> spool = spool_parts_.add(now, death);
    if (!spool) return attempt.await_spool(now, death.rank);
    attempt.note_death(now, death.rank, spool->view());
  }
  // The relay goes on telling until it has this.
  owe_farewell(from);
}

}  // namespace gatherd::core
