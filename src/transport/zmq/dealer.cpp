#include "transport/zmq/dealer.h"

#include <fmt/format.h>

#include "base/text.h"
#include "os/per_process.h"
#include "proto/wire_limits.h"
#include "transport/secret.h"
#include "transport/zmq/frames.h"
#include "transport/zmq/socket_monitor.h"

namespace gatherd::transport {
namespace {

/// Destroying an inherited context in a forked child would spin forever.
zmq::context_t& shared_context() {
  struct Shared {
    zmq::context_t context{1, 16384};
  };
  return os::per_process<Shared>().context;
}

void set_options(zmq::socket_t& dealer, const Endpoint& endpoint) {
  dealer.set(zmq::sockopt::linger, 200);
  dealer.set(zmq::sockopt::reconnect_ivl, 50);
  dealer.set(zmq::sockopt::reconnect_ivl_max, 400);
  dealer.set(zmq::sockopt::maxmsgsize, static_cast<std::int64_t>(limits::frame_bytes));
  dealer.set(zmq::sockopt::sndhwm, 8 * static_cast<int>(limits::groups_per_rank));
  dealer.set(zmq::sockopt::tcp_keepalive, 1);
  dealer.set(zmq::sockopt::ipv6, endpoint.address.is_ipv6());
  if (!endpoint.address.is_tcp || endpoint.token.empty()) return;
  const KeyPair own = derive_keys(endpoint.token, "worker");
  dealer.set(zmq::sockopt::curve_serverkey, derive_keys(endpoint.token, "chief").public_key);
  dealer.set(zmq::sockopt::curve_publickey, own.public_key);
  dealer.set(zmq::sockopt::curve_secretkey, own.secret_key);
}

}  // namespace

struct Dealer::Sockets {
  zmq::socket_t dealer{shared_context(), zmq::socket_type::dealer};
  std::optional<SocketMonitor> monitor;
  int descriptor = -1;
};

Dealer::Dealer(const Endpoint& endpoint) try : sockets_(std::make_unique<Sockets>()) {
  set_options(sockets_->dealer, endpoint);
  if (endpoint.address.is_tcp) {
    sockets_->monitor.emplace(shared_context(), sockets_->dealer, random_hex(8),
                              SocketMonitor::failed_handshakes);
  }
  sockets_->dealer.connect(endpoint.address.text());
  sockets_->descriptor = sockets_->dealer.get(zmq::sockopt::fd);
} catch (const zmq::error_t& error) {
  throw Error(
      fmt::format("cannot connect to {}: {}", printable(endpoint.address.text()), error.what()));
}

Dealer::~Dealer() = default;

void Dealer::send(const Bytes& frame) { try_send(sockets_->dealer, to_message(frame)); }

std::optional<Bytes> Dealer::receive() {
  auto message = try_receive(sockets_->dealer);
  if (!message) return std::nullopt;
  return to_bytes(std::move(*message));
}

int Dealer::descriptor() const { return sockets_->descriptor; }

bool Dealer::take_handshake_failure() {
  bool failed = false;
  while (sockets_->monitor && sockets_->monitor->next()) failed = true;
  return failed;
}

}  // namespace gatherd::transport
