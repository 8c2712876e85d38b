#include "worker/link.h"

#include <unistd.h>

#include <csignal>

#include "base/secrets.h"
#include "os/family.h"

namespace gatherd::worker {
namespace {

using namespace std::chrono_literals;

constexpr core::Duration first_search_interval = 2ms;

std::function<proto::Vitals(core::Time)> vitals_of(const std::shared_ptr<VitalsKeeper>& keeper) {
  if (!keeper) return {};
  return [keeper](core::Time now) { return keeper->take_vitals(now); };
}

std::string offer_name(const proto::Welcome& welcome) { return welcome.chief_id + welcome.lane; }

}  // namespace

Link::Link(Options options)
    : options_(std::move(options)),
      machine_(options_.system.now(),
               {.hello = options_.hello,
                .log_bytes = options_.log_bytes,
                .may_drop = options_.may_drop,
                .has_ended = options_.system.has_ended,
                .describe_activity =
                    [source = options_.log_source](core::Time time, proto::Ping& ping) {
                      if (source) source->describe_activity(time, ping);
                    },
                .vitals = vitals_of(options_.vitals)}),
      stack_(options_.describe_stack),
      search_interval_(first_search_interval) {}

void Link::send() {
  auto& frames = machine_.outbox().frames;
  for (const Bytes& frame : frames) {
    if (connection_) connection_->send(frame);
  }
  frames.clear();
}

bool Link::receive_one() {
  const auto frame = connection_ ? connection_->receive() : std::nullopt;
  if (!frame) return leave_ended_lane();
  machine_.receive(options_.system.now(), *frame);
  if (const auto& order = machine_.end_order()) end_process(proto::EndOrder(*order));
  if (machine_.take_new_offer() && !lane_) enter_lane();
  // So that the chief does not mistake the coming exit for a death, and keep the spool.
  if (lane_ && machine_.farewell()) disconnect();
  return true;
}

std::optional<int> Link::prepare_to_sleep() {
  if (lane_ && !lane_->prepare_to_sleep()) return std::nullopt;
  return connection_ ? connection_->descriptor() : -1;
}

void Link::use(std::shared_ptr<transport::Connection> connection,
               std::shared_ptr<transport::Lane> lane) {
  connection_ = std::move(connection);
  lane_ = std::move(lane);
  connected_ = options_.system.now();
  machine_.outbox().frames.clear();
  if (options_.log_source)
    machine_.set_witness(&options_.log_source->spool_into(lane_ ? lane_->spool() : nullptr));
  if (connection_) machine_.connect(connected_, lane_ != nullptr);
}

void Link::connect(const transport::Endpoint& endpoint) {
  use(options_.connect(endpoint), nullptr);
  if (endpoint != endpoint_) machine_.forget_relay();
  endpoint_ = endpoint;
}

void Link::enter_lane() {
  const auto& welcome = machine_.welcome();
  if (!welcome || !endpoint_ ||
      (shunned_.first == offer_name(*welcome) && options_.system.now() < shunned_.second))
    return;
  if (const auto lane = options_.open_lane(welcome->lane, *endpoint_)) use(lane, lane);
}

bool Link::leave_ended_lane() {
  const auto& welcome = machine_.welcome();
  if (!lane_ || !lane_->has_ended() || !welcome || !endpoint_) return false;
  shunned_ = {offer_name(*welcome), options_.system.now() + 10s};
  has_lost_its_way_ = search_.is_relay;
  const transport::Endpoint endpoint = *endpoint_;
  disconnect();
  try {
    connect(endpoint);
  } catch (const Error&) {
    // The next search tries again, and tells why it fails.
    endpoint_.reset();
  }
  return true;
}

std::uint64_t Link::take_logged_calls() {
  if (!options_.log_source) return 0;
  options_.log_source->drain_into(options_.system.now(), machine_);
  return options_.log_source->calls_held_back();
}

void Link::tick() {
  take_logged_calls();
  const core::Time now = options_.system.now();
  if (lane_) lane_->look_for_end();
  if (options_.vitals) pass_on_vitals(now);
  machine_.advance(now);
  if (connection_ && connection_->take_handshake_failure() && !machine_.welcome() &&
      !search_.handshake_advice.empty()) {
    machine_.refuse(now, search_.handshake_advice);
  }
  if (auto stack = machine_.stack_request() ? stack_.poll(now) : std::nullopt) {
    machine_.answer_stack_request(std::move(*stack));
  }
}

void Link::pass_on_vitals(core::Time now) {
  VitalsKeeper& keeper = *options_.vitals;
  if (keeper.take_news()) machine_.hurry_heartbeat();
  if (const auto& welcome = machine_.welcome(); welcome && welcome->watches_machines) {
    keeper.ask_of_machine({welcome->dir, machine_.take_figures_request()});
    if (const auto figures = keeper.take_figures()) machine_.outbox().send(*figures);
  }
  if (machine_.take_groups_request()) {
    keeper.ask_for_groups();
    groups_asked_ = now;
  }
  if (!groups_asked_) return;
  // A large recorder takes seconds on a busy host, and an answer with nothing in it is of no use.
  if (keeper.question() && now < *groups_asked_ + (keeper.groups(now).empty() ? 10s : 1s)) return;
  groups_asked_.reset();
  machine_.tell_groups(keeper.groups(now));
}

// Whoever calls this has the link's lock and keeps it, so no round fails in the program meanwhile.
void Link::end_process(const proto::EndOrder& order) {
  for (const proto::Process& silent : order.silent) {
    if (os::is_known_to_run(silent)) kill(static_cast<pid_t>(silent.pid), SIGCONT);
  }
  const core::Time began = os::now();
  close({.error = "it was ended by stop_after", .facts = {proto::ErrorFacts::Origin::peer}});
  // The first rank to go makes the others raise, and they must have had the order by then.
  while (os::now() < began + (machine_.farewell() ? 500ms : 3s)) {
    machine_.advance(os::now());
    send();
    while (const auto frame = connection_ ? connection_->receive() : std::nullopt)
      machine_.receive(os::now(), *frame);
    std::this_thread::sleep_for(5ms);
  }
  for (const std::string& warning : machine_.outbox().warnings) os::warn(warning);
  // A data loader's worker that hangs would never notice that its rank has gone.
  os::terminate_children();
  _exit(proto::EndOrder::exit_code);
}

core::Duration Link::rest(bool in_a_hurry) const {
  if (groups_asked_) return core::tick / 2;
  if (in_a_hurry || !connection_) return std::min<core::Duration>(search_interval_, core::tick);
  return machine_.rest(options_.system.now());
}

void Link::close(proto::Goodbye goodbye) {
  const std::uint64_t held_back = take_logged_calls();
  machine_.note_drop(options_.system.now(), held_back, "the GPU had not finished at close");
  // A goodbye for a signal has only our own words, and is said on a thread of ours.
  if (goodbye.signal.empty()) goodbye.error = redacted(goodbye.error);
  machine_.close(options_.system.now(), std::move(goodbye));
}

void Link::watch_relay(core::Time now) {
  if (machine_.is_seated()) has_lost_its_way_ = false;
  const auto& relay = machine_.relay();
  if (!connection_ || (!search_.is_relay && !relay) || now < next_setback_) return;
  const core::Duration patience = core::relay_patience(machine_.heartbeat_timeout());
  const bool declines = relay && relay->declines;
  if (!declines && machine_.silence_of_the_way(now) <= patience) return;
  setback_ = relay ? launch::Setback{relay->upstream, declines, relay->further} : launch::Setback{};
  has_lost_its_way_ = true;
  next_setback_ = now + patience;
  next_search_ = now;
  search_interval_ = first_search_interval;
}

bool Link::take_search_due() {
  const core::Time now = options_.system.now();
  watch_relay(now);
  if (!setback_ && !has_lost_its_way_ && machine_.welcome() && !machine_.chief_lost_since() &&
      machine_.silence(now) < 2 * core::heartbeat_overdue(machine_.heartbeat_timeout())) {
    search_interval_ = first_search_interval;
    return false;
  }
  if (now < next_search_ || machine_.refusal() || machine_.farewell()) return false;
  next_search_ = now + search_interval_;
  search_interval_ = std::min<core::Duration>(search_interval_ * 3 / 2, 250ms);
  return true;
}

void Link::found(const launch::Search& search) {
  const core::Time now = options_.system.now();
  search_ = search;
  // After a protocol error libzmq never reconnects, yet accepts messages as before.
  const core::Duration silence = std::min(machine_.silence(now), now - connected_);
  const core::Duration longest_silence = machine_.heartbeat_timeout() / (lane_ ? 1 : 3);
  if (search.endpoint && (search.endpoint != endpoint_ || silence > longest_silence))
    connect(*search.endpoint);
}

}  // namespace gatherd::worker
