#include "gatherd/broadcast_server.h"

#include "net/secret.h"
#include "net/server.h"

namespace gatherd {
namespace {

class CallbackRecorder final : public net::Recorder {
 public:
  explicit CallbackRecorder(const ServerOptions& options)
      : on_row_(options.on_row), on_message_(options.on_message) {}

  void say(const core::Event& event) override {
    if (on_message_) on_message_(event.text);
  }

  void write(core::RecordUpdate update) override {
    done_ = update.ticket;
    if (!on_row_) return;
    for (const core::Row& row : update.rows) on_row_(*row);
  }

  Progress progress() override { return {done_, done_}; }

 private:
  std::function<void(const Dict&)> on_row_;
  std::function<void(std::string_view)> on_message_;
  core::Ticket done_ = 0;
};

net::ServerConfig config_of(const ServerOptions& options) {
  if (!(options.patience >= Seconds(0)) || !(options.heartbeat_timeout >= Seconds(1))) {
    throw InvalidArgument("patience must be 0 s or more, and heartbeat_timeout 1 s or more");
  }
  net::ServerConfig config;
  config.settings.world_size = options.world_size;
  config.settings.patience = core::to_duration(options.patience);
  config.settings.heartbeat_timeout = core::to_duration(options.heartbeat_timeout);
  if (!options.bind.empty()) {
    const net::Address address = net::Address::parse(options.bind);
    config.router = {address, address.is_tcp ? net::checked_token(options.token) : ""};
  }
  return config;
}

}  // namespace

std::uint32_t Gather::attempt() const { return round_->id.attempt; }
std::uint64_t Gather::round() const { return round_->id.round; }
std::string_view Gather::kind() const { return name_of(round_->call.kind); }
const std::string& Gather::tag() const { return round_->call.tag; }
const Ranks& Gather::ranks() const { return round_->ranks; }
const std::vector<Bytes>& Gather::payloads() const { return round_->payloads; }

Reply::Reply(Bytes payload) : outcome_(std::make_shared<core::Outcome>()) {
  if (!payload.empty()) outcome_->payload.append(std::move(payload));
}

Reply combine(const Gather& gather) {
  Reply reply{Bytes()};
  *reply.outcome_ = core::combine(*gather.round_);
  return reply;
}

BroadcastServer::BroadcastServer(const ServerOptions& options)
    : server_(std::make_unique<net::Server>(config_of(options),
                                            std::make_shared<CallbackRecorder>(options))) {}

BroadcastServer::BroadcastServer(std::unique_ptr<net::Server> server)
    : server_(std::move(server)) {}
BroadcastServer::BroadcastServer(BroadcastServer&& other) noexcept = default;
BroadcastServer& BroadcastServer::operator=(BroadcastServer&& other) noexcept = default;
BroadcastServer::~BroadcastServer() = default;

const std::string& BroadcastServer::address() const { return server_->address(); }

std::optional<Gather> BroadcastServer::gather_with_polling(
    const std::function<bool()>& health_check) {
  auto round = server_->gather(health_check);
  if (!round) return std::nullopt;
  Gather gather;
  gather.round_ = std::make_shared<const core::GatheredRound>(std::move(*round));
  return gather;
}

void BroadcastServer::broadcast(const Gather& gather, const Reply& reply) {
  if (gather.round_) server_->broadcast(*gather.round_, *reply.outcome_);
}

}  // namespace gatherd
