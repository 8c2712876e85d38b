#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "gatherd/bytes.h"
#include "net/address.h"

namespace gatherd::net {

struct RouterOptions {
  /// In addition to the private Unix socket.
  std::optional<Address> bind{};
  /// TCP is open to anyone if this is empty.
  std::string token{};
};

/// The chief's socket. Not thread-safe.
class Router {
 public:
  struct Incoming {
    std::string peer;
    /// Empty if the message had several frames.
    Bytes frame;
  };

  /// Connections that never got a message through.
  struct Rejections {
    int bad_handshakes = 0;
    int bad_frames = 0;
  };

  /// Throws `Error` if it cannot bind.
  explicit Router(const RouterOptions& options);
  Router(const Router&) = delete;
  Router& operator=(const Router&) = delete;
  ~Router();

  [[nodiscard]] const Address& private_address() const;
  /// What was asked for, with the port that it got.
  [[nodiscard]] const std::optional<Address>& bound_address() const;

  std::optional<Incoming> receive();
  void send(const std::string& peer, const Bytes& frame);

  /// Until a message comes, a signal arrives, or `other_descriptor` can be read, unless that is -1.
  /// True in the last case. Only straight after a `receive` that returned nothing.
  bool wait(std::chrono::milliseconds timeout, int other_descriptor);

  /// Answers waiting handshakes, and returns the rejections since the last call.
  Rejections check_connections();

 private:
  struct Sockets;
  std::unique_ptr<Sockets> sockets_;
};

/// Removes what a dead chief left of its private socket, and nothing else.
void remove_private_socket(const std::string& path);

}  // namespace gatherd::net
