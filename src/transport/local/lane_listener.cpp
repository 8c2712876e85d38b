#include "transport/local/lane_listener.h"

#include <sys/epoll.h>

#include <array>
#include <bit>
#include <cstring>

#include "proto/wire_limits.h"
#include "transport/local/spool.h"
#include "transport/secret.h"

namespace gatherd::transport {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view lane_prefix{"\0lane ", 6};

/// A lane's name is the prefix and the bytes of its number, which fits into a string with no heap.
std::uint64_t number_of(std::string_view peer) {
  std::uint64_t number = 0;
  if (peer.size() == lane_prefix.size() + sizeof(number) && peer.starts_with(lane_prefix))
    std::memcpy(&number, &peer[lane_prefix.size()], sizeof(number));
  return number;
}

}  // namespace

LaneListener::Open::Open(std::string name, os::Descriptor own_socket, os::Mapping memory,
                         os::Descriptor own_spool)
    : peer(std::move(name)),
      socket(std::move(own_socket)),
      rings(std::move(memory)),
      channel(rings.bytes(), Channel::End::chief),
      spool(std::move(own_spool)) {}

LaneListener::LaneListener(std::unique_ptr<Listener> other, int port)
    : other_(std::move(other)),
      offer_{"gatherd-" + random_hex(12), random_hex(16), port},
      events_(epoll_create1(EPOLL_CLOEXEC)) {
  if (!events_) os::throw_failure("make an event descriptor", "");
  listening_ = listen_for_lanes(offer_.socket_name);
  // By edges, so that a chief with no descriptor left does not spin.
  epoll_event event{EPOLLIN | EPOLLET, {.fd = listening_.get()}};
  epoll_ctl(events_.get(), EPOLL_CTL_ADD, listening_.get(), &event);
}

LaneListener::~LaneListener() {
  // A farewell may wait behind a large frame.
  const auto has_unsent = [](const auto& lane) {
    return lane->socket && lane->channel.has_unsent();
  };
  for (const Time limit = os::now() + 500ms;
       std::ranges::any_of(lanes_, has_unsent) && os::now() < limit;) {
    if (!receive_from_lanes()) std::this_thread::sleep_for(100us);
  }
}

std::string LaneListener::lane_offer() const {
  return listening_ && lanes_.size() + newcomers_.size() < limits::lanes ? offer_.text() : "";
}

LaneListener::Open* LaneListener::find(const std::string& peer) {
  const auto found = by_number_.find(number_of(peer));
  return found != by_number_.end() ? found->second : nullptr;
}

std::optional<Listener::Incoming> LaneListener::receive() {
  if (!other_may_have_frames_ && os::now() >= next_look_at_other_) other_may_have_frames_ = true;
  is_others_turn_ = !is_others_turn_;
  auto incoming = is_others_turn_ ? receive_from_other() : std::nullopt;
  if (!incoming) incoming = receive_from_lanes();
  return incoming ? std::move(incoming) : receive_from_other();
}

std::optional<Listener::Incoming> LaneListener::receive_from_other() {
  if (!other_may_have_frames_) return std::nullopt;
  auto incoming = other_->receive();
  // A peer may choose its own name.
  while (incoming && incoming->peer.starts_with(lane_prefix)) incoming = other_->receive();
  other_may_have_frames_ = incoming.has_value();
  if (!incoming) next_look_at_other_ = os::now() + 200us;
  return incoming;
}

std::optional<Listener::Incoming> LaneListener::receive_from_lanes() {
  for (std::size_t tried = 0; tried < lanes_.size(); ++tried) {
    if (++next_lane_ >= lanes_.size()) next_lane_ = 0;
    Open& lane = *lanes_[next_lane_];
    if (!lane.channel.has_work()) continue;
    auto frame = lane.channel.receive();
    if (lane.channel.take_wake_up()) send_wake_up(lane.socket);
    if (frame) return Incoming{lane.peer, std::move(*frame)};
  }
  return std::nullopt;
}

void LaneListener::send(const std::string& peer, const Bytes& frame) {
  if (!peer.starts_with(lane_prefix)) {
    other_may_have_frames_ = true;
    return other_->send(peer, frame);
  }
  Open* lane = find(peer);
  if (lane == nullptr || !lane->socket) return;
  lane->channel.send(frame);
  if (lane->channel.take_wake_up()) send_wake_up(lane->socket);
}

bool LaneListener::has_work() const {
  return std::ranges::any_of(lanes_, [](const auto& lane) { return lane->channel.has_work(); });
}

bool LaneListener::wait(std::chrono::milliseconds timeout, int other_descriptor) {
  if (other_may_have_frames_) return false;
  if (!lanes_.empty() && timeout > 0ms && spinner_.spin_until([&] { return has_work(); }))
    return false;
  if (std::exchange(watched_descriptor_, other_descriptor) != other_descriptor)
    watch(other_descriptor);
  const bool may_sleep = std::ranges::all_of(
      lanes_, [](const auto& lane) { return lane->channel.prepare_to_sleep(); });
  const bool has_events = may_sleep && other_->wait(timeout, events_.get());
  for (const auto& lane : lanes_) lane->channel.note_awake();
  other_may_have_frames_ = may_sleep && !has_events;
  return has_events && serve_sockets(other_descriptor);
}

void LaneListener::watch(int descriptor) const {
  epoll_event event{EPOLLIN, {.fd = descriptor}};
  epoll_ctl(events_.get(), EPOLL_CTL_ADD, descriptor, &event);
}

// Closing alone would not end its events while a forked child has a copy.
void LaneListener::hang_up(os::Descriptor& socket) {
  by_socket_.erase(socket.get());
  epoll_ctl(events_.get(), EPOLL_CTL_DEL, socket.get(), nullptr);
  socket = os::Descriptor();
}

bool LaneListener::serve_sockets(int wanted) {
  std::array<epoll_event, 256> events;  // NOLINT(*-member-init)
  const int count = epoll_wait(events_.get(), events.data(), events.size(), 0);
  bool has_wanted = false;
  for (const epoll_event& event : std::span(events.data(), std::max(count, 0))) {
    const int descriptor = event.data.fd;
    if (const auto lane = by_socket_.find(descriptor); lane != by_socket_.end()) {
      if (os::Descriptor& socket = lane->second->socket; !take_wake_up(socket)) hang_up(socket);
    } else if (descriptor == listening_.get()) {
      accept_newcomers();
    } else if (newcomers_.contains(descriptor)) {
      hear_newcomer(descriptor);
    }
    has_wanted = has_wanted || descriptor == wanted;
  }
  return has_wanted;
}

void LaneListener::accept_newcomers() {
  for (std::size_t tried = 0; tried < limits::lanes; ++tried) {
    auto socket = accept_lane(listening_);
    if (!socket) return;
    if (!*socket || lane_offer().empty()) continue;
    const int descriptor = socket->get();
    watch(descriptor);
    newcomers_.emplace(descriptor, std::move(*socket));
    hear_newcomer(descriptor);
  }
}

void LaneListener::hear_newcomer(int descriptor) {
  auto handover = take_handover(newcomers_.at(descriptor));
  if (!handover) return;
  os::Descriptor socket = std::move(newcomers_.extract(descriptor).mapped());
  constexpr std::size_t size = Channel::memory_for(lane_ring_bytes);
  const bool is_sound = handover->ticket == offer_.ticket &&
                        os::is_shared_memory(handover->rings, size) &&
                        os::is_shared_memory(handover->spool, 0);
  os::Mapping rings = is_sound ? os::Mapping::of_new(handover->rings, 0, size) : os::Mapping();
  if (!rings) return hang_up(socket);
  const auto number = std::bit_cast<std::array<char, sizeof(lanes_opened_)>>(++lanes_opened_);
  lanes_.push_back(
      std::make_unique<Open>(std::string(lane_prefix).append(number.data(), number.size()),
                             std::move(socket), std::move(rings), std::move(handover->spool)));
  by_number_[lanes_opened_] = by_socket_[descriptor] = lanes_.back().get();
}

void LaneListener::remove_ended() {
  std::erase_if(lanes_, [&](const std::unique_ptr<Open>& lane) {
    if (lane->channel.is_broken()) {
      ++broken_lanes_;
      hang_up(lane->socket);
      by_number_.erase(number_of(lane->peer));
      return true;
    }
    const bool was_closed = lane->channel.was_closed_by_other();
    if ((lane->socket && !was_closed) || lane->channel.has_work()) return false;
    hang_up(lane->socket);
    by_number_.erase(number_of(lane->peer));
    if (lane->spool && !was_closed) remains_.emplace_back(lane->peer, std::move(lane->spool));
    if (remains_.size() > limits::lanes) remains_.erase(remains_.begin());
    return true;
  });
}

Listener::Rejections LaneListener::check_connections() {
  // Its number may have been closed, and given to another.
  watched_descriptor_ = -1;
  accept_newcomers();
  serve_sockets(-1);
  remove_ended();
  Rejections rejections = other_->check_connections();
  rejections.bad_frames += std::exchange(broken_lanes_, 0);
  return rejections;
}

std::string LaneListener::take_spool(const std::string& peer, bool has_died) {
  os::Descriptor spool;
  if (Open* lane = find(peer); lane != nullptr && has_died) {
    // A forked child may keep the socket open.
    hang_up(lane->socket);
    if (!lane->channel.was_closed_by_other()) spool = std::move(lane->spool);
  }
  const auto left = std::ranges::find(remains_, peer, &decltype(remains_)::value_type::first);
  if (left != remains_.end()) {
    spool = std::move(left->second);
    remains_.erase(left);
  }
  return spool ? Spool::read(spool) : "";
}

}  // namespace gatherd::transport
