#include "gatherd/broadcast_client.h"

#include "worker/runtime.h"

namespace gatherd {

struct BroadcastClient::State {
  std::shared_ptr<worker::Runtime> runtime;
};

BroadcastClient BroadcastClient::connect(const ConnectOptions& options) {
  BroadcastClient client;
  client.state_ = std::make_shared<State>(State{worker::Runtime::open(options, {})});
  client.timeout_ = options.timeout;
  return client;
}

BroadcastClient::BroadcastClient(BroadcastClient&& other) noexcept = default;
BroadcastClient& BroadcastClient::operator=(BroadcastClient&& other) noexcept = default;
BroadcastClient::~BroadcastClient() = default;

Rank BroadcastClient::rank() const { return state_->runtime->placement().rank; }
std::int32_t BroadcastClient::world_size() const { return state_->runtime->placement().world_size; }

Bytes BroadcastClient::exchange(Bytes payload, const std::string& tag) {
  const auto round =
      state_->runtime->start({.call = {.kind = proto::CallKind::exchange, .tag = tag},
                              .timeout = worker::checked_timeout("timeout", timeout_),
                              .payload = std::move(payload)});
  return state_->runtime->wait(*round);
}

void BroadcastClient::close() { state_->runtime->close({}); }

}  // namespace gatherd
