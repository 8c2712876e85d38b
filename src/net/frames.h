#pragma once

#include <memory>
#include <optional>
#include <zmq.hpp>

#include "gatherd/bytes.h"

/// What the chief's socket and a worker's have in common. Nothing here waits.
namespace gatherd::net {

inline Bytes to_bytes(zmq::message_t&& message) {
  // A small message points into a buffer of libzmq's, which it must not keep alive.
  constexpr std::size_t largest_copied = 8192;
  if (message.size() <= largest_copied) return Bytes(message.to_string());
  auto owner = std::make_shared<const zmq::message_t>(std::move(message));
  const std::string_view view = owner->to_string_view();
  return {std::move(owner), view};
}

/// A large frame is shared, not copied, however many peers it goes to.
inline zmq::message_t to_message(const Bytes& frame) {
  constexpr std::size_t largest_copied = 2048;
  if (frame.size() <= largest_copied) return {frame.data(), frame.size()};
  return {const_cast<char*>(frame.data()), frame.size(),
          [](void* /*data*/, void* owner) { delete static_cast<Bytes*>(owner); }, new Bytes(frame)};
}

/// False if the message cannot be queued. The protocol sends again what matters.
inline bool try_send(zmq::socket_t& socket, zmq::message_t message, int flags = 0) {
  while (zmq_msg_send(message.handle(), socket.handle(), flags | ZMQ_DONTWAIT) < 0) {
    if (zmq_errno() != EINTR) return false;
  }
  return true;
}

inline std::optional<zmq::message_t> try_receive(zmq::socket_t& socket) {
  zmq::message_t message;
  while (zmq_msg_recv(message.handle(), socket.handle(), ZMQ_DONTWAIT) < 0) {
    if (zmq_errno() != EINTR) return std::nullopt;
  }
  return message;
}

/// Reports a socket's failed handshakes. It must be read often: a full monitor freezes libzmq.
class HandshakeMonitor {
 public:
  HandshakeMonitor(zmq::context_t& context, zmq::socket_t& watched, const std::string& name,
                   int events)
      : watched_(watched), events_(context, zmq::socket_type::pair) {
    const std::string endpoint = "inproc://monitor-" + name;
    if (zmq_socket_monitor(watched.handle(), endpoint.c_str(), events) != 0) throw zmq::error_t();
    events_.set(zmq::sockopt::linger, 0);
    events_.set(zmq::sockopt::rcvhwm, 0);
    events_.connect(endpoint);
  }
  HandshakeMonitor(const HandshakeMonitor&) = delete;
  HandshakeMonitor& operator=(const HandshakeMonitor&) = delete;
  ~HandshakeMonitor() { zmq_socket_monitor(watched_.handle(), nullptr, 0); }

  /// How many have failed since the last call.
  int take_failures() {
    int failures = 0;
    while (const auto part = try_receive(events_)) failures += part->more() ? 0 : 1;
    return failures;
  }

 private:
  zmq::socket_t& watched_;
  zmq::socket_t events_;
};

}  // namespace gatherd::net
