#include "relay/node.h"

namespace gatherd::relay {

using namespace std::chrono_literals;

Node::Node(Options options, transport::Listener& listener)
    : options_(std::move(options)),
      listener_(listener),
      machine_(options_.system.now(), options_.hello,
               {options_.system.has_ended, options_.system.is_known_to_run},
               {[&listener] { return listener.lane_offer(); },
                [&listener](const core::Peer& peer, bool has_died) {
                  return listener.take_spool(peer, has_died);
                }}) {}

bool Node::run_turn() {
  constexpr int most_frames = 256;
  int frames = 0;
  for (; connection_ && frames < most_frames; ++frames) {
    const auto frame = connection_->receive();
    if (!frame) break;
    machine_.receive_from_above(options_.system.now(), *frame);
  }
  if (const auto terms = machine_.take_redirection()) follow(*terms);
  if (frames > 0 && machine_.is_placed() && !was_sent_on_) note_addresses_above();
  for (; frames < 2 * most_frames; ++frames) {
    const auto incoming = listener_.receive();
    if (!incoming) break;
    machine_.receive(options_.system.now(), incoming->peer, incoming->frame);
  }
  const core::Time now = options_.system.now();
  if (now >= next_tick_) tick(now);
  machine_.send_what_is_due(now);
  return send() || frames > 0;
}

bool Node::send() {
  auto& below = machine_.below().sends;
  auto& above = machine_.above();
  for (const auto& [peer, frame] : below) listener_.send(peer, frame);
  for (const Bytes& frame : above) {
    if (connection_) connection_->send(frame);
  }
  const bool has_sent = !below.empty() || !above.empty();
  below.clear();
  above.clear();
  return has_sent;
}

void Node::wait() {
  const core::Duration left = std::min(next_tick_, machine_.next_due()) - options_.system.now();
  listener_.wait(std::max(std::chrono::ceil<std::chrono::milliseconds>(left), 0ms),
                 connection_ ? connection_->descriptor() : -1);
}

void Node::leave() {
  machine_.leave(options_.system.now());
  send();
}

core::Duration Node::silence(core::Time now) const {
  return std::min(machine_.silence(now), now - connected_);
}

bool Node::is_overdue(core::Time now) const {
  return silence(now) > core::relay_patience(machine_.terms().heartbeat_timeout);
}

void Node::tick(core::Time now) {
  next_tick_ = now + core::tick;
  listener_.check_connections();
  machine_.advance(now);
  if (connection_ && connection_->take_handshake_failure() && !was_sent_on_ &&
      machine_.terms().chief_id.empty() && !chief_.handshake_advice.empty())
    machine_.decline(chief_.handshake_advice);
  if (!was_sent_on_ || !is_overdue(now) || !chief_.endpoint) return;
  was_sent_on_ = false;
  // If that parent never answered, the next may be out of reach as well.
  connect(*chief_.endpoint, !machine_.is_placed());
}

void Node::connect(const transport::Endpoint& endpoint, bool stays) {
  connection_ = options_.connect(endpoint);
  connected_ = options_.system.now();
  machine_.connect(connected_, chief_.endpoint.value_or(endpoint).address.text(),
                   stays || options_.hello.stays);
}

void Node::note_addresses_above() {
  const proto::RelayTerms& terms = machine_.terms();
  above_parent_ = terms.further;
  if (!terms.upstream.empty()) above_parent_.insert(above_parent_.begin(), terms.upstream);
  // Those in the middle go, so that the chief's address is always among them.
  while (above_parent_.size() >= limits::addresses_above)
    above_parent_.erase(above_parent_.begin() + 1);
  // This relay may reach the chief by a Unix socket, which is of no use on other hosts.
  const bool has_public_address = above_parent_.empty() && !chief_.public_address.empty();
  machine_.set_further(has_public_address ? std::vector{chief_.public_address} : above_parent_);
}

void Node::follow(const proto::RelayTerms& terms) try {
  connect({transport::Address::parse(terms.go_to), terms.token}, false);
  was_sent_on_ = true;
} catch (const Error&) {
  was_sent_on_ = false;
  if (chief_.endpoint) connect(*chief_.endpoint, true);
}

bool Node::take_search_due() {
  const core::Time now = options_.system.now();
  const core::Duration patience = core::relay_patience(machine_.terms().heartbeat_timeout);
  if (was_sent_on_ || now < next_search_ || (connection_ && machine_.silence(now) <= patience))
    return false;
  next_search_ = now + 250ms;
  if (connection_ && is_overdue(now) && now >= next_setback_ &&
      (chief_.is_relay || !above_parent_.empty())) {
    setback_ = {.further = above_parent_};
    next_setback_ = now + patience;
  }
  return true;
}

void Node::found(const launch::Search& search) {
  if (!search.endpoint) return;
  const bool has_moved = std::exchange(chief_, search).endpoint != search.endpoint;
  // After a protocol error libzmq never reconnects, yet accepts messages as before.
  if (!was_sent_on_ && (has_moved || !connection_ ||
                        silence(options_.system.now()) > machine_.terms().heartbeat_timeout / 3))
    connect(*search.endpoint, false);
}

}  // namespace gatherd::relay
