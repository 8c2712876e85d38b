// Only this file decides which transport serves.
#include "transport/local/lane_listener.h"
#include "transport/zmq/dealer.h"
#include "transport/zmq/router.h"

namespace gatherd::transport {

std::unique_ptr<Connection> connect(const Endpoint& endpoint) {
  return std::make_unique<Dealer>(endpoint);
}

Listening listen(const ListenOptions& options) {
  auto router = std::make_unique<Router>(options);
  Listening listening{nullptr, router->private_address(), router->bound_address()};
  listening.listener = std::move(router);
  if (options.shared_memory) {
    listening.listener = std::make_unique<LaneListener>(
        std::move(listening.listener), listening.bound_address.value_or(Address{}).port);
  }
  return listening;
}

}  // namespace gatherd::transport
