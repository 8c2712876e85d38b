#pragma once

#include <memory>
#include <optional>
#include <string>

#include "gatherd/bytes.h"
#include "net/address.h"

namespace gatherd::net {

struct Endpoint {
  /// With a numeric host.
  Address address{};
  std::string token{};

  friend bool operator==(const Endpoint&, const Endpoint&) = default;
};

/// A worker's socket, which reconnects by itself. Nothing here waits. Not thread-safe, and never to
/// be touched or destroyed in a forked child.
class Dealer {
 public:
  /// Throws `Error`.
  explicit Dealer(const Endpoint& endpoint);
  Dealer(const Dealer&) = delete;
  Dealer& operator=(const Dealer&) = delete;
  ~Dealer();

  void send(const Bytes& frame);
  std::optional<Bytes> receive();

  /// Becomes readable when something has changed. After any other call, `receive` until it
  /// returns nothing before waiting on this.
  [[nodiscard]] int descriptor() const;

  /// Whether a peer has broken off a handshake since the last call.
  bool take_handshake_failure();

 private:
  struct Sockets;
  std::unique_ptr<Sockets> sockets_;
};

}  // namespace gatherd::net
