#pragma once

#include <memory>
#include <optional>
#include <string>

#include "gatherd/bytes.h"
#include "transport/address.h"

namespace gatherd::transport {

struct Endpoint {
  /// With a numeric host.
  Address address{};
  std::string token{};

  friend bool operator==(const Endpoint&, const Endpoint&) = default;
};

/// A worker's or a viewer's way to a chief. Frames keep their order, and any may be lost, as the
/// protocol sends again what matters. Nothing here waits. Not thread-safe, and never to be touched
/// or destroyed in a forked child.
class Connection {
 public:
  Connection() = default;
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  virtual ~Connection() = default;

  virtual void send(const Bytes& frame) = 0;
  virtual std::optional<Bytes> receive() = 0;

  /// Becomes readable when something has changed. After any other call, `receive` until it
  /// returns nothing before waiting on this.
  [[nodiscard]] virtual int descriptor() const = 0;

  /// Whether a peer has broken off a handshake since the last call.
  virtual bool take_handshake_failure() = 0;
};

/// It goes on trying by itself. Throws `Error` for an endpoint that cannot work.
std::unique_ptr<Connection> connect(const Endpoint& endpoint);

}  // namespace gatherd::transport
