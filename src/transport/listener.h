#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "gatherd/bytes.h"
#include "transport/address.h"

namespace gatherd::transport {

/// The chief's end of every `Connection`. Only `wait` waits. Not thread-safe.
class Listener {
 public:
  struct Incoming {
    /// Names a connection. One that is made again gets a new name.
    std::string peer;
    /// Empty if what came was not one frame.
    Bytes frame;
  };

  /// Connections that never got a message through.
  struct Rejections {
    int bad_handshakes = 0;
    int bad_frames = 0;
  };

  Listener() = default;
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  virtual ~Listener() = default;

  virtual std::optional<Incoming> receive() = 0;
  /// Drops the frame if the peer is gone or does not read.
  virtual void send(const std::string& peer, const Bytes& frame) = 0;

  /// Until a frame comes, a signal arrives, or `other_descriptor` can be read, unless that is -1.
  /// True in the last case. Only if nothing was sent since a `receive` that returned nothing.
  virtual bool wait(std::chrono::milliseconds timeout, int other_descriptor) = 0;

  /// Answers waiting handshakes, makes again a socket that was removed, and returns the rejections
  /// since the last call.
  virtual Rejections check_connections() = 0;

  /// What an admitted worker needs for `open_lane`. Empty if no lane is to be had.
  [[nodiscard]] virtual std::string lane_offer() const { return {}; }
  /// What a peer on a lane has left in its spool, once. Empty unless its process has ended, which
  /// the caller or the lane may know.
  virtual std::string take_spool(const std::string& /*peer*/, bool /*has_died*/) { return {}; }
};

struct ListenOptions {
  /// In addition to the private Unix socket.
  std::optional<Address> bind{};
  /// TCP is open to anyone if this is empty.
  std::string token{};
  bool shared_memory = true;
};

struct Listening {
  std::unique_ptr<Listener> listener;
  Address private_address;
  /// What was asked for, with the port that it got.
  std::optional<Address> bound_address;
};

/// Throws `Error` if it cannot bind.
Listening listen(const ListenOptions& options);

/// Removes what a dead chief left of its private socket, and nothing else.
void remove_private_socket(const std::string& path);

}  // namespace gatherd::transport
