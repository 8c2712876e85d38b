#pragma once

#include "transport/connection.h"

namespace gatherd::transport {

/// A connection on a ZeroMQ DEALER socket.
class Dealer final : public Connection {
 public:
  explicit Dealer(const Endpoint& endpoint);
  ~Dealer() override;

  void send(const Bytes& frame) override;
  std::optional<Bytes> receive() override;
  [[nodiscard]] int descriptor() const override;
  bool take_handshake_failure() override;

 private:
  struct Sockets;
  std::unique_ptr<Sockets> sockets_;
};

}  // namespace gatherd::transport
