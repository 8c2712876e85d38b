#include "net/server.h"

#include <fmt/format.h>

#include "net/secret.h"
#include "os/process.h"
#include "proto/wire_limits.h"

namespace gatherd::net {
namespace {

using namespace std::chrono_literals;
using os::now;

core::ChiefSettings for_this_process(core::ChiefSettings settings) {
  settings.clock_origin = os::wall_time() - core::Seconds(now().time_since_epoch()).count();
  settings.connection_limit = os::raise_descriptor_limit() - core::spare_descriptors;
  const std::string shortage =
      core::descriptor_shortage(settings.world_size.value_or(1), settings.connection_limit);
  if (!shortage.empty()) throw Error(shortage);
  return settings;
}

}  // namespace

Server::Server(ServerConfig config, std::shared_ptr<Recorder> recorder)
    : recorder_(std::move(recorder)),
      router_(config.router),
      address_(router_.bound_address().value_or(router_.private_address()).text()),
      machine_(now(), for_this_process(std::move(config.settings)),
               {.chief_id = random_hex(8), .process = os::this_process(), .dir = config.dir},
               config.history, os::has_ended) {}

std::optional<core::GatheredRound> Server::gather(const std::function<bool()>& health_check) {
  auto& gathers = machine_.effects().gathers;
  while (!stopped_) {
    carry_out_effects();
    if (!gathers.empty()) {
      core::GatheredRound round = std::move(gathers.front());
      gathers.pop_front();
      return round;
    }
    if (const core::Time time = now(); time >= next_tick_) {
      next_tick_ = time + core::tick;
      note_rejections(time);
      for (const std::string& text : recorder_->take_complaints()) machine_.pass_on_complaint(text);
      machine_.advance(time);
      send_excerpts();
      if (health_check()) continue;
      // Only here: a chief whose job is done must not admit a newcomer on its way out.
      for (const core::Time limit = now() + 200ms; now() < limit && receive_one();) {
      }
      stop();
    } else if (machine_.done(time) && confirmed_.handled == submitted_) {
      stop();
    } else if (!receive_one()) {
      wait(next_tick_ - time);
    }
  }
  return std::nullopt;
}

void Server::broadcast(const core::GatheredRound& round, core::Outcome outcome) {
  machine_.broadcast(round, std::move(outcome));
  carry_out_effects();
}

core::JobStatus Server::status() { return machine_.status(now()); }

bool Server::receive_one() {
  const auto incoming = router_.receive();
  if (incoming) machine_.receive(now(), incoming->peer, incoming->frame);
  return incoming.has_value();
}

void Server::note_rejections(core::Time time) {
  const Router::Rejections rejections = router_.check_connections();
  for (int left = rejections.bad_handshakes; left > 0; --left)
    machine_.note_refusal(time, "a connection with a wrong token or none");
  for (int left = rejections.bad_frames; left > 0; --left) {
    machine_.note_refusal(
        time, fmt::format("a connection that ended with no whole message of at most {} MiB",
                          limits::frame_bytes / limits::mib));
  }
}

void Server::wait(core::Duration timeout) {
  const os::Doorbell* doorbell = recorder_->doorbell();
  const auto milliseconds = std::chrono::ceil<std::chrono::milliseconds>(timeout);
  if (router_.wait(milliseconds, doorbell != nullptr ? doorbell->descriptor() : -1)) {
    doorbell->silence();
    send_excerpts();
  }
}

void Server::serve_last_viewers() {
  const core::Time latest_end = now() + 10s;
  for (core::Time end = now() + 1s; now() < std::min(end, latest_end);) {
    const auto incoming = router_.receive();
    if (!incoming) {
      wait(core::tick);
    } else if (proto::is_query(incoming->frame)) {
      machine_.receive(now(), incoming->peer, incoming->frame);
      carry_out_effects();
      end = now() + 1s;
    }
  }
}

void Server::send_excerpts() {
  for (const auto& [viewer, frame] : recorder_->take_excerpts()) router_.send(viewer, frame);
}

void Server::carry_out_effects() {
  if (auto update = machine_.take_update()) {
    submitted_ = update->ticket;
    recorder_->write(std::move(*update));
  }
  if (const Recorder::Progress progress = recorder_->progress();
      progress.handled != confirmed_.handled || progress.written != confirmed_.written) {
    confirmed_ = progress;
    machine_.confirm(now(), progress.handled, progress.written);
  }
  core::Effects& effects = machine_.effects();
  for (const auto& [viewer, query] : std::exchange(effects.excerpt_queries, {})) {
    if (!recorder_->ask_for_excerpt(viewer, query))
      effects.send(viewer, proto::Refusal{"it is hosted by a program, and keeps no record"});
  }
  for (const auto& [peer, frame] : effects.sends) router_.send(peer, frame);
  effects.sends.clear();
  for (const core::Event& event : std::exchange(effects.events, {})) recorder_->say(event);
}

void Server::stop() {
  stopped_ = true;
  machine_.stop(now());
  carry_out_effects();
  // Ranks that are closing get their farewell once their rows are written.
  for (const core::Time limit = now() + 10s; confirmed_.handled < submitted_ && now() < limit;) {
    std::this_thread::sleep_for(1ms);
    carry_out_effects();
  }
}

}  // namespace gatherd::net
