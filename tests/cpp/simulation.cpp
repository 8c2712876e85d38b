#include "tests/cpp/simulation.h"

#include <algorithm>

#include "core/worker/captured_call.h"

namespace gatherd::test {

SimulatedWorker::SimulatedWorker(Simulation& job, Rank own_rank, std::int64_t own_pid)
    : rank(own_rank),
      pid(own_pid),
      machine(
          job.now(),
          {.hello = {.rank = rank,
                     .world_size = job.options().world_size,
                     .incarnation = std::to_string(pid),
                     .process = {.host = "host", .pid = pid}},
           .log_bytes = job.options().bug == Bug::worker_ignores_its_limit
                            ? SIZE_MAX
                            : job.options().worker_log_bytes,
           .has_ended = [&job](const proto::Process& process) { return job.has_ended(process); }}),
      job_(job) {
  reconnect();
  machine.connect(job.now());
}

void SimulatedWorker::reconnect() {
  job_.connections_.erase(peer);
  peer = std::to_string(job_.next_peer_++);
  job_.connections_[peer].worker = this;
}

void SimulatedWorker::log(const NamedPartials& values, std::int64_t step, bool commit,
                          std::string_view phase) {
  proto::Writer pairs;
  for (const auto& [name, partial] : values) {
    pairs.text(name);
    proto::write_partial(pairs, partial);
  }
  proto::Writer call;
  core::write_captured_call(call, {step, 0, job_.now(), commit, phase, pairs.view()});
  machine.log(job_.now(), std::move(call).finish(), 1);
}

std::shared_ptr<const core::Completion> SimulatedWorker::start(proto::Call call, Bytes payload,
                                                               Duration timeout) {
  return machine.start_round(job_.now(),
                             {.call = std::move(call),
                              .timeout = std::chrono::ceil<proto::Milliseconds>(timeout),
                              .payload = std::move(payload)});
}

Simulation::Simulation(Options options) : random(options.seed), options_(std::move(options)) {
  start_chief();
  for (Rank rank = 0; rank < options_.world_size; ++rank) add_worker(rank);
  run_until([&] {
    return std::ranges::all_of(
        workers_, [](const auto& worker) { return worker.machine.welcome().has_value(); });
  });
}

SimulatedWorker& Simulation::worker(Rank rank) {
  return *std::ranges::find(workers_.rbegin(), workers_.rend(), rank, &SimulatedWorker::rank);
}

SimulatedWorker& Simulation::add_worker(Rank rank) {
  return workers_.emplace_back(*this, rank, next_pid_++);
}

bool Simulation::has_ended(const proto::Process& process) const {
  const auto worker = std::ranges::find(workers_, process.pid, &SimulatedWorker::pid);
  return worker != workers_.end() ? worker->dead : !chief_ || process.pid != chief_pid_;
}

void Simulation::kill_chief() {
  chief_.reset();
  unwritten_.clear();
  for (SimulatedWorker& worker : workers_) worker.reconnect();
}

void Simulation::start_chief() {
  core::RunHistory known = history_;
  for (auto& [number, attempt] : known.attempts) {
    if (options_.bug == Bug::restarted_chief_forgets_marks) attempt.marks = {};
  }
  core::ChiefSettings settings = options_.settings;
  if (options_.bug == Bug::chief_ignores_its_limit) settings.max_log_bytes = limits::mib;
  chief_pid_ = next_pid_++;
  chief_ = std::make_unique<core::ChiefMachine>(
      now_, settings,
      proto::Welcome{.chief_id = std::to_string(chief_pid_), .process = {"host", chief_pid_}},
      known, [this](const proto::Process& process) { return has_ended(process); });
}

void Simulation::run_for(Duration duration) {
  for (const Time end = now_ + duration; now_ < end;) step();
}

bool Simulation::run_until(const std::function<bool()>& condition) {
  for (const Time end = now_ + std::chrono::minutes(10); !condition(); step()) {
    if (now_ >= end) return false;
  }
  return true;
}

void Simulation::close_all() {
  for (SimulatedWorker& worker : workers_) worker.machine.close(now_, {});
  run_until([&] {
    return std::ranges::all_of(
        workers_, [](const auto& worker) { return worker.dead || worker.machine.farewell(); });
  });
}

bool Simulation::runs(const SimulatedWorker& worker) const {
  return !worker.dead && now_ >= worker.paused_until;
}

void Simulation::step() {
  now_ += core::tick;
  for (SimulatedWorker& worker : workers_) {
    if (!runs(worker)) continue;
    worker.machine.advance(now_);
    empty_outbox(worker);
  }
  while (deliver()) {
  }
  if (!chief_runs()) return;
  chief_->advance(now_);
  for (; !unwritten_.empty() && !faults.disk_hangs; unwritten_.pop_front()) {
    history_.apply(unwritten_.front());
    for (const core::Row& row : unwritten_.front().rows) rows_.push_back(*row);
    if (options_.bug == Bug::disk_confirms_a_lost_row && rows_.size() == 5)
      rows_.back() = {{"late", true}, {"metrics", Dict()}};
    chief_->confirm(now_, unwritten_.front().ticket, unwritten_.front().ticket);
  }
  serve();
}

bool Simulation::deliver() {
  bool delivered = false;
  const auto take_due = [&](std::deque<Packet>& queue) -> std::optional<Bytes> {
    if (queue.empty() || queue.front().due > now_) return std::nullopt;
    Bytes frame = std::move(queue.front().frame);
    queue.pop_front();
    delivered = true;
    return frame;
  };
  for (auto& [peer, connection] : connections_) {
    if (const auto frame = chief_runs() ? take_due(connection.to_chief) : std::nullopt) {
      chief_->receive(now_, peer, *frame);
      plant_in_effects(options_.bug, peer, *frame, chief_->effects());
      serve();
    }
    if (const auto frame =
            runs(*connection.worker) ? take_due(connection.to_worker) : std::nullopt) {
      connection.worker->machine.receive(now_, *frame);
      empty_outbox(*connection.worker);
    }
  }
  return delivered;
}

void Simulation::serve() {
  core::Effects& effects = chief_->effects();
  for (; !effects.gathers.empty(); effects.gathers.pop_front()) {
    chief_->broadcast(effects.gathers.front(), core::combine(effects.gathers.front()));
  }
  if (auto update = chief_->take_update()) unwritten_.push_back(std::move(*update));
  for (const auto& [peer, frame] : std::exchange(effects.sends, {})) {
    const auto connection = connections_.find(peer);
    if (connection == connections_.end()) continue;
    const SimulatedWorker& receiver = *connection->second.worker;
    send(receiver, connection->second.to_worker,
         plant_in_frame(options_.bug, receiver.rank, frame));
  }
  for (const core::Event& event : std::exchange(effects.events, {}))
    chief_log_ += event.text + "\n";
}

void Simulation::empty_outbox(SimulatedWorker& worker) {
  core::Outbox& outbox = worker.machine.outbox();
  for (const Bytes& frame : std::exchange(outbox.frames, {}))
    send(worker, connections_[worker.peer].to_chief, frame);
  for (std::string& warning : std::exchange(outbox.warnings, {}))
    worker.warnings.push_back(std::move(warning));
}

void Simulation::send(const SimulatedWorker& worker, std::deque<Packet>& queue,
                      const Bytes& frame) {
  const auto happens = [&](double chance) {
    return static_cast<double>(random() % 1000) < chance * 1000;
  };
  if (frame.empty() || worker.isolated || happens(faults.loss)) return;
  for (int copies = happens(faults.duplication) ? 2 : 1; copies > 0; --copies) {
    const auto longest = static_cast<std::uint64_t>(options_.longest_delay.count());
    queue.push_back({now_ + Duration(random() % (longest + 1)), frame});
  }
}

}  // namespace gatherd::test
