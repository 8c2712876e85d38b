#include "gatherd/broadcast_server.h"

#include "chief/server.h"
#include "core/chief/rounds/combine.h"
#include "transport/secret.h"

namespace gatherd {
namespace {

class CallbackRecorder final : public chief::Recorder {
 public:
  explicit CallbackRecorder(const ServerOptions& options)
      : on_row_(options.on_row), on_message_(options.on_message) {}

  void say(const core::Event& event) override {
    if (on_message_) on_message_(event.text);
  }

  void write(core::RecordUpdate update) override {
    done_ = update.ticket;
    if (!on_row_) return;
    for (const core::SharedRow& row : update.rows) on_row_(row->to_dict());
  }

  Progress progress() override { return {done_, done_}; }

 private:
  std::function<void(const Dict&)> on_row_;
  std::function<void(std::string_view)> on_message_;
  core::Ticket done_ = 0;
};

chief::ServerConfig config_of(const ServerOptions& options) {
  if (!(options.patience >= Seconds(0)) || !(options.heartbeat_timeout >= Seconds(1))) {
    throw InvalidArgument("patience must be 0 s or more, and heartbeat_timeout 1 s or more");
  }
  core::ChiefSettings settings;
  settings.world_size = options.world_size;
  settings.patience = core::to_duration(options.patience);
  settings.heartbeat_timeout = core::to_duration(options.heartbeat_timeout);
  return chief::ServerConfig::for_this_process(std::move(settings), {});
}

transport::Listening listen_as_in(const ServerOptions& options) {
  if (options.bind.empty()) return transport::listen({});
  const transport::Address address = transport::Address::parse(options.bind);
  return transport::listen(
      {address, address.is_tcp ? transport::checked_token(options.token) : ""});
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

struct BroadcastServer::State {
  State(const ServerOptions& options, const chief::ServerConfig& config)
      : listening(listen_as_in(options)),
        address(listening.bound_address.value_or(listening.private_address).text()),
        recorder(options),
        server(config, *listening.listener, recorder) {}

  transport::Listening listening;
  std::string address;
  CallbackRecorder recorder;
  chief::Server server;
};

BroadcastServer::BroadcastServer(const ServerOptions& options)
    : state_(std::make_unique<State>(options, config_of(options))) {}

BroadcastServer::BroadcastServer(BroadcastServer&& other) noexcept = default;
BroadcastServer& BroadcastServer::operator=(BroadcastServer&& other) noexcept = default;
BroadcastServer::~BroadcastServer() = default;

const std::string& BroadcastServer::address() const { return state_->address; }

// The turn of main_loop.cpp, cut open where a round is combined.
std::optional<Gather> BroadcastServer::gather_with_polling(
    const std::function<bool()>& health_check) {
  chief::Server& server = state_->server;
  auto round = server.take_round();
  for (; !round && server.goes_on(health_check); round = server.take_round()) {
    server.gather();
    server.combine_steps();
    server.record();
    server.acknowledge();
    server.wait_if_idle();
  }
  if (!round) return std::nullopt;
  Gather gather;
  gather.round_ = std::make_shared<const core::GatheredRound>(std::move(*round));
  return gather;
}

void BroadcastServer::broadcast(const Gather& gather, const Reply& reply) {
  if (!gather.round_) return;
  state_->server.decide(*gather.round_, core::Outcome(*reply.outcome_));
  state_->server.record();
  state_->server.acknowledge();
}

}  // namespace gatherd
