#include "core/relay/relay_machine.h"

#include "base/malformed.h"
#include "base/text.h"

namespace gatherd::core {
namespace {

using namespace std::chrono_literals;
using proto::holds;

/// Long enough for the ranks of a host that do the same thing to share a bundle.
constexpr Duration moment = 5ms;

bool is_routine(const proto::Vitals& vitals) { return !vitals.groups && !vitals.is_exiting; }

}  // namespace

RelayMachine::RelayMachine(Time now, proto::RelayHello hello, ProcessProbes probes,
                           LaneProbes lanes)
    : hello_(std::move(hello)),
      lane_offer_(std::move(lanes.offer)),
      deaths_(std::move(probes), std::move(lanes.take_spool)),
      last_heard_above_(now),
      last_heard_below_(now) {}

void RelayMachine::connect(Time now, std::string upstream, bool stays) {
  upstream_ = std::move(upstream);
  hello_.stays = stays;
  is_placed_ = false;
  next_hello_ = now;
  above_.clear();
}

void RelayMachine::receive(Time now, const Peer& from, const Bytes& frame) {
  // A peer may choose its own name.
  if (RelayLinks::is_relayed(from)) return;
  last_heard_below_ = now;
  try {
    if (holds<proto::Bundle>(frame))
      return unpack(now, from, std::get<proto::Bundle>(proto::decode(frame)));
    if (holds<proto::RelayHello>(frame))
      return greet(now, from, std::get<proto::RelayHello>(proto::decode(frame)));
  } catch (const Malformed& error) {
    return below_.send(from, proto::Refusal{error.what()});
  }
  if (!holds<proto::Goodbye>(frame) || !children_.dismiss(from)) pass_up(now, from, frame);
}

bool RelayMachine::is_cut_off(Time now) const {
  return silence(now) > terms_.heartbeat_timeout / 3;
}

// Only one that has a parent accepts a new child, and one that has a child is never sent on, so no
// relay comes to be below itself.
void RelayMachine::greet(Time now, const Peer& from, const proto::RelayHello& hello) {
  proto::RelayTerms terms = terms_;
  terms.upstream = upstream_;
  terms.further = further_;
  if (!is_cut_off(now) && (is_placed_ || children_.knows(from)))
    children_.greet(now, from, hello, std::move(terms), below_);
}

void RelayMachine::unpack(Time now, const Peer& from, const proto::Bundle& bundle) {
  const auto link = children_.hear(now, from, below_);
  if (!link) return;
  for (const auto& [route, number] : bundle.items) {
    const Bytes& frame = bundle.frames[number];
    if (holds<proto::Folded>(frame)) {
      receive_fold(now, *link, std::get<proto::Folded>(proto::decode(frame)));
    } else {
      pass_up(now, RelayLinks::peer_of(*link, route), frame);
    }
  }
}

void RelayMachine::pass_up(Time now, const Peer& from, const Bytes& frame) {
  const bool is_own = !RelayLinks::is_relayed(from);
  if (holds<proto::Folded, proto::Bundle>(frame) || (is_own && holds<proto::Death>(frame)))
    return below_.send(from, proto::Refusal{"only a relay sends that message"});
  Routes::Way& way = routes_.hear(now, from);
  Duration linger = moment;
  try {
    if (holds<proto::Contribution>(frame)) return receive_contribution(now, way, frame);
    if (holds<proto::Repeat>(frame)) return receive_repeat(now, way, frame);
    if (holds<proto::Hello>(frame)) return receive_hello(now, way, frame);
    if (holds<proto::Ping>(frame)) show_life(now, way);
    if (holds<proto::Ping>(frame) ||
        (holds<proto::Vitals>(frame) && is_routine(std::get<proto::Vitals>(proto::decode(frame)))))
      linger = heartbeat_interval(terms_.heartbeat_timeout) / (is_own ? 4 : 20);
  } catch (const Malformed&) {
    // The chief says what is wrong with it.
    linger = {};
  }
  if (holds<proto::Fetch, proto::Chunk>(frame)) linger = {};
  if (holds<proto::Goodbye, proto::Death>(frame)) {
    // A rank's peers notice its death sooner than anyone, and leave.
    deaths_.hurry();
    tell_of_deaths(now);
    release_all(now);
    routes_.dismiss(way);
  }
  upward_.add(now + linger, way.route, frame);
}

void RelayMachine::receive_hello(Time now, Routes::Way& way, const Bytes& frame) {
  const auto hello = std::get<proto::Hello>(proto::decode(frame));
  routes_.introduce(way, hello);
  if (!RelayLinks::is_relayed(way.peer)) {
    // A relaunch must not land in the attempt of ranks that died a moment ago.
    if (!hello.attempt) deaths_.hurry();
    tell_of_deaths(now);
    way.is_local = deaths_.watch(way.route, way.peer, hello);
    show_life(now, way);
  }
  // A chief that is busy admitting a large job must not get every hello four times.
  if (way.unanswered_hello && hello.ended_groups.empty() &&
      now - *way.unanswered_hello < std::min<Duration>(terms_.heartbeat_timeout / 16, 1900ms))
    return;
  way.unanswered_hello = now;
  release_all(now);
  upward_.add(now + moment, way.route, frame);
}

// A worker on another host may have a way to the chief when this relay has none.
void RelayMachine::show_life(Time now, const Routes::Way& way) {
  if (!way.knows_relays || RelayLinks::is_relayed(way.peer) ||
      (was_ever_placed_ && is_cut_off(now) && !way.is_local))
    return;
  below_.send(way.peer,
              proto::RelayTerms{
                  .upstream = upstream_, .declines = refusal_.has_value(), .further = further_});
}

void RelayMachine::receive_contribution(Time now, Routes::Way& way, const Bytes& frame) {
  auto contribution = std::get<proto::Contribution>(proto::decode(frame));
  if (contribution.id.group == proto::log_group) {
    if (batches_.add(now, way, frame, contribution)) return;
  } else if (way.rank) {
    if (!key_sets_.resolve(static_cast<Rank>(way.route), contribution))
      return below_.send(way.peer, proto::UnknownKeys{contribution.id});
    key_sets_.remember(static_cast<Rank>(way.route), contribution);
    if (rounds_.add(now, way.route, frame, contribution)) return;
  }
  upward_.add(now + moment, way.route, frame);
}

void RelayMachine::receive_repeat(Time now, const Routes::Way& way, const Bytes& frame) {
  auto repeat = std::get<proto::Repeat>(proto::decode(frame));
  const proto::RoundId id = repeat.id;
  const auto repetition = key_sets_.recall(static_cast<Rank>(way.route), std::move(repeat));
  if (!way.rank || !repetition) return below_.send(way.peer, proto::UnknownKeys{id});
  if (!rounds_.add(now, way.route, frame, repetition->in_full()))
    upward_.add(now + moment, way.route, frame);
}

void RelayMachine::receive_fold(Time now, RelayLinks::LinkId link, const proto::Folded& folded) {
  const auto make_own = [&](proto::Route& route) {
    route = routes_.hear(now, RelayLinks::peer_of(link, route)).route;
  };
  const bool has_same_terms = folded.chief_id == terms_.chief_id;
  if (folded.is_round) {
    FoldedRound round(folded.body);
    for (proto::Route& route : round.routes) make_own(route);
    if (has_same_terms && rounds_.add(now, round)) return;
    for (const proto::Route route : round.routes)
      below_.send(routes_.all().at(route).peer, proto::UnknownKeys{round.head.id});
  } else {
    FoldedBatches steps(folded.body);
    for (FoldedBatches::Batch& batch : steps.batches) make_own(batch.route);
    const Peer child = RelayLinks::peer_of(link, proto::own_route);
    if (!has_same_terms || !batches_.add(now, child, steps))
      below_.send(child, proto::UnknownKeys{steps.id});
  }
}

void RelayMachine::receive_from_above(Time now, const Bytes& frame) {
  proto::Message message;
  try {
    message = proto::decode(frame);
  } catch (const Malformed& error) {
    if (!was_ever_placed_) decline(std::string("its answer is not understood: ") + error.what());
    return;
  }
  last_heard_above_ = now;
  if (const auto* bundle = std::get_if<proto::Bundle>(&message)) return pass_down(*bundle);
  if (auto* terms = std::get_if<proto::RelayTerms>(&message)) {
    if (terms->chief_id != terms_.chief_id) release_all(now);
    return receive_terms(std::move(*terms));
  }
  if (const auto* refusal = std::get_if<proto::Refusal>(&message);
      refusal != nullptr && !is_placed_)
    decline(printable(refusal->reason));
  if (std::holds_alternative<proto::Reintroduce>(message) && std::exchange(is_placed_, false))
    next_hello_ = now;
}

void RelayMachine::receive_terms(proto::RelayTerms terms) {
  if (terms.declines) return decline("it takes no relays");
  if (!terms.go_to.empty()) {
    is_placed_ = false;
    if (children_.empty()) redirection_ = std::move(terms);
    return;
  }
  if (terms.chief_id != terms_.chief_id || !was_ever_placed_)
    rules_ = KeyRules({terms.per_rank, terms.headline});
  terms_ = std::move(terms);
  upward_.chief_id = terms_.chief_id;
  refusal_.reset();
  if (std::exchange(is_placed_, true)) return;
  // The parent knows none of the routes, and a rank that waits for an ack would not find out soon.
  const Bytes again = proto::encode(proto::Reintroduce{});
  for (auto& [route, way] : routes_.all()) {
    way.unanswered_hello.reset();
    if (was_ever_placed_) below_.send(way.peer, again);
  }
  deaths_.tell_again();
  was_ever_placed_ = true;
}

void RelayMachine::pass_down(const proto::Bundle& bundle) {
  for (const auto& [route, number] : bundle.items) {
    const Bytes& frame = bundle.frames[number];
    if (route == proto::own_route) batches_.answer(frame, below_);
    if (holds<proto::Farewell, proto::Refusal>(frame)) deaths_.forget(route);
    Routes::Way* way = routes_.find(route);
    if (way == nullptr) continue;
    if (holds<proto::Farewell, proto::Refusal>(frame)) routes_.dismiss(*way);
    if (holds<proto::Welcome>(frame)) way->unanswered_hello.reset();
    const bool is_own_welcome = holds<proto::Welcome>(frame) && !RelayLinks::is_relayed(way->peer);
    below_.send(way->peer, is_own_welcome ? with_own_lane(frame) : frame);
  }
}

Bytes RelayMachine::with_own_lane(const Bytes& frame) const try {
  auto welcome = std::get<proto::Welcome>(proto::decode(frame));
  welcome.lane = lane_offer_();
  return proto::encode(welcome);
} catch (const Malformed&) {
  return frame;
}

void RelayMachine::tell_of_deaths(Time now) {
  for (const auto& [route, frame] :
       deaths_.advance(now, terms_.heartbeat_timeout, last_heard_above_)) {
    release_all(now);
    upward_.add(now, route, frame);
    if (Routes::Way* way = routes_.find(route)) routes_.dismiss(*way);
  }
}

void RelayMachine::release_all(Time now) {
  rounds_.release(now, Time::max());
  batches_.release(now);
}

void RelayMachine::advance(Time now) {
  tell_of_deaths(now);
  children_.advance(now, terms_.heartbeat_timeout, below_);
  for (const proto::Route route : routes_.advance(now, terms_.heartbeat_timeout))
    key_sets_.forget(static_cast<Rank>(route));
}

Time RelayMachine::next_due() const {
  return std::min(
      {rounds_.due(), batches_.due(), is_placed_ ? upward_.due : Time::max(), next_hello_});
}

void RelayMachine::send_what_is_due(Time now) {
  rounds_.release(now, now);
  // They share a message with a round that is about to go up. Its ranks wait for that anyway.
  const bool holds_a_round = rounds_.due() != Time::max();
  if (now >= batches_.due() - (now >= upward_.due ? tick : 0ms) ||
      (batches_.is_complete() && !holds_a_round))
    batches_.release(now);
  if (now >= next_hello_) {
    next_hello_ = now + (heartbeat_interval(terms_.heartbeat_timeout) / (is_placed_ ? 1 : 2));
    proto::RelayHello hello = hello_;
    hello.stays = hello.stays || !children_.empty();
    above_.push_back(proto::encode(hello));
  }
  // With no parent, frames wait a second for one, and are then lost.
  if (now - (is_placed_ ? 0s : 1s) >= upward_.due) {
    upward_.due = Time::max();
    std::vector<Bytes> bundles = upward_.frames.take();
    if (is_placed_) above_.insert(above_.end(), bundles.begin(), bundles.end());
  }
  children_.bundle(below_.sends);
}

void RelayMachine::leave(Time now) {
  release_all(now);
  upward_.due = now;
  send_what_is_due(now);
  above_.push_back(proto::encode(proto::Goodbye{}));
}

bool RelayMachine::is_unused(Time now) const {
  const bool has_deaths_to_tell =
      deaths_.has_spools() ||
      (!deaths_.empty() && silence(now) <= relay_patience(terms_.heartbeat_timeout));
  return !has_ranks() && !has_deaths_to_tell && now - last_heard_below_ > 1500ms;
}

}  // namespace gatherd::core
