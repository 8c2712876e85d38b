// The one place that decides which transport serves.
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
  return listening;
}

}  // namespace gatherd::transport
