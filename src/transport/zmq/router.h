#pragma once

#include "transport/listener.h"

namespace gatherd::transport {

/// A listener on a ZeroMQ ROUTER socket.
class Router final : public Listener {
 public:
  explicit Router(const ListenOptions& options);
  ~Router() override;

  [[nodiscard]] const Address& private_address() const;
  [[nodiscard]] const std::optional<Address>& bound_address() const;

  std::optional<Incoming> receive() override;
  void send(const std::string& peer, const Bytes& frame) override;
  bool wait(std::chrono::milliseconds timeout, int other_descriptor) override;
  Rejections check_connections() override;

 private:
  struct Sockets;
  std::unique_ptr<Sockets> sockets_;
};

}  // namespace gatherd::transport
