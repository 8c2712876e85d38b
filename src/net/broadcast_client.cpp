#include "gatherd/broadcast_client.h"

#include "net/link.h"

namespace gatherd {

BroadcastClient BroadcastClient::connect(const ConnectOptions& options) {
  BroadcastClient client;
  client.link_ = net::Link::open(options, {});
  client.timeout_ = options.timeout;
  return client;
}

BroadcastClient::BroadcastClient(BroadcastClient&& other) noexcept = default;
BroadcastClient& BroadcastClient::operator=(BroadcastClient&& other) noexcept = default;
BroadcastClient::~BroadcastClient() = default;

Rank BroadcastClient::rank() const { return link_->placement().rank; }
std::int32_t BroadcastClient::world_size() const { return link_->placement().world_size; }

Bytes BroadcastClient::exchange(Bytes payload, const std::string& tag) {
  const auto round = link_->start({.call = {.kind = proto::CallKind::exchange, .tag = tag},
                                   .timeout = net::checked_timeout("timeout", timeout_),
                                   .payload = std::move(payload)});
  return link_->wait(*round);
}

void BroadcastClient::close() { link_->close({}); }

}  // namespace gatherd
