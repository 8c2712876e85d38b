#pragma once

#include <cstdint>
#include <cstring>
#include <string>

#include "transport/zmq/frames.h"

namespace gatherd::transport {

/// Reports what happens to a socket's connections. It must be read often: a full monitor freezes
/// libzmq.
class SocketMonitor {
 public:
  static constexpr int failed_handshakes = ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL |
                                           ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL |
                                           ZMQ_EVENT_HANDSHAKE_FAILED_AUTH;

  struct Event {
    std::uint16_t kind = 0;
    /// Of `ZMQ_EVENT_DISCONNECTED`, the connection's descriptor.
    std::int32_t value = 0;
  };

  SocketMonitor(zmq::context_t& context, zmq::socket_t& watched, const std::string& name, int kinds)
      : watched_(watched), events_(context, zmq::socket_type::pair) {
    const std::string endpoint = "inproc://monitor-" + name;
    if (zmq_socket_monitor(watched.handle(), endpoint.c_str(), kinds) != 0) throw zmq::error_t();
    events_.set(zmq::sockopt::linger, 0);
    events_.set(zmq::sockopt::rcvhwm, 0);
    events_.connect(endpoint);
  }
  SocketMonitor(const SocketMonitor&) = delete;
  SocketMonitor& operator=(const SocketMonitor&) = delete;
  ~SocketMonitor() { zmq_socket_monitor(watched_.handle(), nullptr, 0); }

  std::optional<Event> next() {
    const auto head = try_receive(events_);
    if (!head) return std::nullopt;
    try_receive(events_);  // The endpoint's name.
    Event event;
    std::memcpy(&event.kind, head->data(), sizeof(event.kind));
    std::memcpy(&event.value, head->data<char>() + sizeof(event.kind), sizeof(event.value));
    return event;
  }

 private:
  zmq::socket_t& watched_;
  zmq::socket_t events_;
};

}  // namespace gatherd::transport
