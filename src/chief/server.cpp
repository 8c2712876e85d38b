#include "chief/server.h"

#include <fmt/format.h>

#include "proto/wire_limits.h"
#include "transport/secret.h"

namespace gatherd::chief {

using namespace std::chrono_literals;

ServerConfig ServerConfig::for_this_process(core::ChiefSettings settings, std::string dir,
                                            bool has_other_hosts) {
  settings.clock_origin = os::wall_time() - core::Seconds(os::now().time_since_epoch()).count();
  settings.connection_limit = os::raise_descriptor_limit() - core::spare_descriptors;
  const std::string shortage =
      core::descriptor_shortage(settings.world_size.value_or(1), settings.connection_limit);
  if (!shortage.empty() && (!has_other_hosts || settings.relays == core::RelayUse::off))
    throw Error(shortage);
  return {.settings = std::move(settings),
          .identity = {.chief_id = transport::random_hex(8),
                       .process = os::this_process(),
                       .dir = std::move(dir)}};
}

Server::Server(const ServerConfig& config, transport::Listener& listener, Recorder& recorder)
    : system_(config.system),
      listener_(listener),
      recorder_(recorder),
      machine_(system_.now(), config.settings, config.identity, config.history,
               {system_.has_ended, system_.is_known_to_run},
               {[&listener] { return listener.lane_offer(); },
                [&listener](const core::Peer& peer, bool has_died) {
                  return listener.take_spool(peer, has_died);
                }}) {
  if (const os::Doorbell* doorbell = recorder.doorbell()) side_combiner_.emplace(*doorbell);
}

bool Server::is_done() const { return machine_.done() && confirmed_.handled == submitted_; }

bool Server::goes_on(const std::function<bool()>& health_check) {
  if (stopped_) return false;
  const core::Time now = system_.now();
  if (is_done()) {
    stop();
    return false;
  }
  if (now < next_tick_) return true;
  next_tick_ = now + core::tick;
  note_rejections(now);
  for (const std::string& text : recorder_.take_complaints()) machine_.pass_on_complaint(text);
  machine_.advance(now);
  send_excerpts();
  if (health_check()) return true;
  // Only here: a chief whose job is done must not admit a newcomer on its way out.
  drained_ = false;
  for (const core::Time limit = system_.now() + 200ms; !drained_ && system_.now() < limit;) {
    gather();
    combine_steps();
  }
  stop();
  return false;
}

void Server::gather() {
  const auto incoming = listener_.receive();
  drained_ = !incoming;
  if (incoming) machine_.receive(system_.now(), incoming->peer, incoming->frame);
}

void Server::combine_steps() { machine_.combine_steps(); }

std::optional<core::GatheredRound> Server::take_round() {
  if (stopped_) return std::nullopt;
  if (side_combiner_) {
    for (auto& [round, outcome] : side_combiner_->take_combined())
      decide(round, std::move(outcome));
  }
  for (auto& gathers = machine_.effects().gathers; !gathers.empty();) {
    core::GatheredRound round = std::move(gathers.front());
    gathers.pop_front();
    if (!side_combiner_ || !SideCombiner::is_worthwhile(round)) return round;
    side_combiner_->add(std::move(round));
  }
  return std::nullopt;
}

void Server::decide(const core::GatheredRound& round, core::Outcome&& outcome) {
  machine_.decide(round, std::move(outcome));
}

void Server::record() {
  if (auto update = machine_.take_update()) {
    submitted_ = update->ticket;
    recorder_.write(std::move(*update));
  }
  if (const Recorder::Progress progress = recorder_.progress();
      progress.handled != confirmed_.handled || progress.written != confirmed_.written) {
    confirmed_ = progress;
    machine_.note_shortfall(recorder_.shortfall());
    machine_.confirm(system_.now(), progress.handled, progress.written);
  }
}

void Server::acknowledge() {
  machine_.acknowledge_batches();
  core::Effects& effects = machine_.effects();
  for (const auto& [viewer, query] : effects.excerpt_queries) {
    if (!recorder_.ask_for_excerpt(viewer, query))
      effects.send(viewer, proto::Refusal{"it is hosted by a program, and keeps no record"});
  }
  effects.excerpt_queries.clear();
  send();
  for (const core::Event& event : effects.events) recorder_.say(event);
  for (const std::string& json : effects.announcements) recorder_.announce(json);
  effects.events.clear();
  effects.announcements.clear();
}

void Server::send() {
  machine_.bundle_sends();
  auto& sends = machine_.effects().sends;
  drained_ = drained_ && sends.empty();
  for (const auto& [peer, frame] : sends) listener_.send(peer, frame);
  sends.clear();
}

bool Server::is_idle() {
  return drained_ && machine_.effects().gathers.empty() && !machine_.has_steps_to_combine();
}

void Server::wait_if_idle() {
  if (is_idle() && !is_done()) wait(std::max(next_tick_ - system_.now(), core::Duration::zero()));
}

core::JobStatus Server::status() { return machine_.status(system_.now()); }

void Server::note_rejections(core::Time time) {
  const auto rejections = listener_.check_connections();
  for (int left = rejections.bad_handshakes; left > 0; --left)
    machine_.note_refusal(time, "a connection with a wrong token or none");
  for (int left = rejections.bad_frames; left > 0; --left) {
    machine_.note_refusal(
        time, fmt::format("a connection that ended with no whole message of at most {} MiB",
                          limits::frame_bytes / limits::mib));
  }
}

void Server::wait(core::Duration timeout) {
  const os::Doorbell* doorbell = recorder_.doorbell();
  const auto milliseconds = std::chrono::ceil<std::chrono::milliseconds>(timeout);
  if (listener_.wait(milliseconds, doorbell != nullptr ? doorbell->descriptor() : -1)) {
    doorbell->silence();
    send_excerpts();
  }
}

void Server::serve_last_viewers() {
  const core::Time latest_end = system_.now() + 10s;
  for (core::Time end = system_.now() + 1s; system_.now() < std::min(end, latest_end);) {
    const auto incoming = listener_.receive();
    if (!incoming) {
      wait(core::tick);
    } else if (proto::holds<proto::StatusQuery, proto::ExcerptQuery>(incoming->frame)) {
      machine_.receive(system_.now(), incoming->peer, incoming->frame);
      acknowledge();
      end = system_.now() + 1s;
    }
  }
}

void Server::send_excerpts() {
  for (const auto& [viewer, frame] : recorder_.take_excerpts())
    machine_.effects().send(viewer, frame);
  send();
}

void Server::stop() {
  stopped_ = true;
  for (const core::Time limit = system_.now() + 10s;
       !machine_.combine_before_stop(system_.now()) && system_.now() < limit;
       std::this_thread::sleep_for(1ms))
    record();
  machine_.stop(system_.now());
  // Ranks that are closing get their farewell once their rows are written.
  for (const core::Time limit = system_.now() + 10s;; std::this_thread::sleep_for(1ms)) {
    record();
    acknowledge();
    if (confirmed_.handled >= submitted_ || system_.now() >= limit) break;
  }
  machine_.see_guests_off();
  acknowledge();
}

}  // namespace gatherd::chief
