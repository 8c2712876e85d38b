#pragma once

#include <memory>
#include <optional>
#include <zmq.hpp>

#include "gatherd/bytes.h"

/// What the chief's socket and a worker's have in common. Nothing here waits.
namespace gatherd::transport {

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

}  // namespace gatherd::transport
