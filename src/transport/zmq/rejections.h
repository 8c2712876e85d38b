#pragma once

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "transport/listener.h"
#include "transport/zmq/socket_monitor.h"

namespace gatherd::transport {

/// Counts the connections that libzmq ends by itself. It reports a failed handshake, but of a frame
/// that is too large or cut off only that the connection ended. So this looks for connections that
/// ended before their first message. Descriptors are reused, so each has a count, not a flag.
class RejectionCounter {
 public:
  RejectionCounter(zmq::context_t& context, zmq::socket_t& router)
      : monitor_(context, router, "chief",
                 SocketMonitor::failed_handshakes | ZMQ_EVENT_DISCONNECTED) {}

  void note_message(const std::string& peer, const zmq::message_t& message) {
    const int descriptor = zmq_msg_get(message.handle(), ZMQ_SRCFD);
    if (descriptor < 0) {
      knows_descriptors_ = false;
    } else if (Connections& heard = on(descriptor); heard.last_peer != peer) {
      heard.last_peer = peer;
      ++heard.count;
    }
  }

  /// Only now is it known that an ended connection left no message behind.
  void note_empty_socket() {
    for (const int descriptor : std::exchange(ended_, {})) {
      if (int& heard = on(descriptor).count; heard > 0) {
        --heard;
      } else if (failed_handshakes_ > 0) {
        --failed_handshakes_;
      } else if (knows_descriptors_) {
        ++counts_.bad_frames;
      }
    }
  }

  Listener::Rejections take() {
    while (const auto event = monitor_.next()) {
      // A health check or a worker's probe hangs up, which is no offence. Its end comes next.
      const bool hung_up =
          std::exchange(hangs_up_, event->kind == ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL);
      if (event->kind == ZMQ_EVENT_DISCONNECTED) {
        if (event->value >= 0 && !hung_up) ended_.push_back(event->value);
      } else if (!hangs_up_) {
        ++failed_handshakes_;
        ++counts_.bad_handshakes;
      }
    }
    return std::exchange(counts_, {});
  }

 private:
  /// Those on one descriptor that have sent a message, and whose end is still to be seen.
  struct Connections {
    int count = 0;
    std::string last_peer;
  };

  Connections& on(int descriptor) {
    heard_.resize(std::max(heard_.size(), static_cast<std::size_t>(descriptor) + 1));
    return heard_[descriptor];
  }

  SocketMonitor monitor_;
  std::vector<Connections> heard_;
  std::vector<int> ended_;
  /// Whose end is still to be seen.
  int failed_handshakes_ = 0;
  bool hangs_up_ = false;
  /// libzmq promises them only for TCP.
  bool knows_descriptors_ = true;
  Listener::Rejections counts_;
};

}  // namespace gatherd::transport
