#include "tests/cpp/simulation/simulation.h"

#include <algorithm>
#include <sstream>

#include "base/row_format.h"
#include "chief/main_loop.h"

namespace gatherd::test {

Bytes encoded(const NamedPartials& values) {
  proto::Writer pairs;
  for (const auto& [name, partial] : values) {
    pairs.text(name);
    proto::write_partial(pairs, partial);
  }
  return std::move(pairs).finish();
}

SimulatedWorker::SimulatedWorker(Simulation& job, Rank own_rank, std::int64_t own_pid)
    : rank(own_rank),
      pid(own_pid),
      job_(job),
      link_({.hello = {.rank = rank,
                       .world_size = job.options().world_size,
                       .incarnation = std::to_string(pid),
                       .process = {.host = "host", .pid = pid},
                       .tells_passes = true,
                       .guest = core::is_guest(rank) ? std::optional("") : std::nullopt},
             .log_bytes = job.options().bug == Bug::worker_ignores_its_limit
                              ? SIZE_MAX
                              : job.options().worker_log_bytes,
             .log_source = buffer_,
             .connect =
                 [this](const transport::Endpoint& endpoint) {
                   return job_.connect(endpoint, rank, isolated);
                 },
             .open_lane =
                 [this](const std::string& /*offer*/, const transport::Endpoint& endpoint) {
                   ++lanes_opened;
                   SimulatedRelay* relay = job_.relays.at(endpoint);
                   if (relay != nullptr && !relay->node) return std::shared_ptr<transport::Lane>();
                   return (relay != nullptr ? relay->lanes : job_.lanes).open(rank, isolated);
                 },
             .system = job.system()}) {}

void SimulatedWorker::reconnect() { job_.break_connections(rank); }

void SimulatedWorker::log(const NamedPartials& values, std::int64_t step, bool commit,
                          std::string_view phase) {
  if (job_.options().bug == Bug::link_loses_calls_while_the_chief_is_away &&
      machine.chief_lost_since())
    return;
  client::CapturedValues captured;
  captured.bytes.raw(encoded(values).view());
  // Calls of one tick have times in their order.
  const double time =
      core::Seconds(job_.now().time_since_epoch()).count() + (1e-6 * static_cast<double>(++calls_));
  buffer_->offer({step, time, job_.now(), commit, phase, {}}, captured, {});
}

std::shared_ptr<const core::Completion> SimulatedWorker::start(proto::Call call, Bytes payload,
                                                               Duration timeout,
                                                               const proto::GroupSpec& group) {
  return machine.start_round(job_.now(),
                             {.id = {.group = group.id()},
                              .group = group,
                              .call = std::move(call),
                              .timeout = std::chrono::ceil<proto::Milliseconds>(timeout),
                              .payload = std::move(payload)});
}

bool SimulatedWorker::runs() const { return !dead && job_.now() >= paused_until; }

void SimulatedWorker::tick() {
  link_.tick();
  if (link_.take_search_due()) {
    const auto& options = job_.options();
    const int host = rank % std::max(options.hosts + (options.chief_has_ranks ? 1 : 0), 1);
    link_.found(host < options.hosts
                    ? job_.relays.search(host, relay_, link_.take_setback().has_value())
                    : job_.search_for_chief());
  }
  link_.send();
  machine.outbox().warnings.clear();
}

bool SimulatedWorker::receive_one() {
  const bool received = link_.receive_one();
  link_.send();
  return received;
}

Simulation::Simulation(Options options)
    : random(options.seed),
      network(now_, random, options.longest_delay, options.bug),
      lanes(network, options.has_lanes),
      options_(std::move(options)) {
  if (options_.bug == Bug::journal_is_not_synced)
    disk.never_synced = std::string(simulated_dir) + "/chief.journal";
  if (options_.bug == Bug::journal_is_replaced_before_the_rows_are_synced)
    disk.never_synced = record::rows_path(simulated_dir);
  start_chief();
  for (Rank rank = 0; rank < options_.world_size; ++rank) add_worker(rank);
  run_until([&] {
    return std::ranges::all_of(workers_,
                               [](const auto& worker) { return worker.machine.is_seated(); });
  });
}

Simulation::~Simulation() {
  // A relay's cable may lead to one that would be destroyed before it.
  for (SimulatedRelay& relay : relays.all()) relay.node.reset();
}

std::unique_ptr<transport::Connection> Simulation::connect(const transport::Endpoint& endpoint,
                                                           Rank rank, const bool& isolated) {
  SimulatedRelay* relay = relays.at(endpoint);
  return (relay != nullptr ? relay->network : network).connect(endpoint, rank, isolated);
}

void Simulation::break_connections(Rank rank) {
  network.break_connections(rank);
  lanes.hang_up(rank);
  for (SimulatedRelay* relay : relays.alive()) {
    relay->network.break_connections(rank);
    relay->lanes.hang_up(rank);
  }
}

void Simulation::set_network_faults(SimulatedNetwork::Faults of_all) {
  network.faults = of_all;
  for (SimulatedRelay& relay : relays.all()) relay.network.faults = of_all;
}

launch::Search Simulation::search_for_chief() const {
  return chief_ ? launch::Search{network.chiefs_endpoint} : launch::Search{};
}

SimulatedWorker& Simulation::add_worker(Rank rank) {
  return *(newest_[rank] = &workers_.emplace_back(*this, rank, next_pid_++));
}

os::System Simulation::system() {
  const auto has_ended = [this](const proto::Process& process) {
    const auto worker = std::ranges::find(workers_, process.pid, &SimulatedWorker::pid);
    return worker != workers_.end() ? worker->dead : !chief_ || process.pid != chief_pid_;
  };
  return {.now = [this] { return now_; },
          .wall_time = [this] { return core::Seconds(now_.time_since_epoch()).count(); },
          .has_ended = has_ended,
          .is_known_to_run = std::not_fn(has_ended)};
}

void Simulation::kill_chief() {
  chief_.reset();
  record_.reset();
  has_lost_a_chief_ = true;
  network.break_connections(std::nullopt);
  lanes.hang_up(std::nullopt);
  if (on_chiefs_death) on_chiefs_death();
}

void Simulation::crash() {
  kill_chief();
  if (faults.crash_cuts_power) disk.lose_power();
}

void Simulation::start_chief() try {
  chief_pid_ = next_pid_++;
  record_ = std::make_unique<SimulatedRecord>(disk, system(), chief_log_, options_.bug);
  chief::ServerConfig config{
      options_.settings,
      {.chief_id = chief_id(), .process = {"host", chief_pid_}, .accepts_key_sets = true},
      record_->history(),
      system()};
  if (options_.hosts > 0 && !options_.chief_has_ranks)
    config.system.has_ended = config.system.is_known_to_run = [](const auto&) { return false; };
  if (options_.bug == Bug::restarted_chief_forgets_marks) config.history.marks = {};
  if (options_.bug == Bug::chief_ignores_its_limit) config.settings.max_log_bytes = limits::mib;
  if (options_.chief_moves) network.chiefs_endpoint.address.host = config.identity.chief_id;
  chief_ = std::make_unique<chief::Server>(config, lanes, *record_);
} catch (const Crash&) {
  crash();
}

std::vector<Row> Simulation::typed_rows() {
  std::vector<Row> rows;
  std::istringstream lines(disk.read(record::rows_path(simulated_dir)).value_or(""));
  for (std::string line; std::getline(lines, line);) {
    if (auto row = parse_row(line)) rows.push_back(std::move(*row));
  }
  return rows;
}

const std::vector<Dict>& Simulation::rows() {
  rows_.clear();
  for (const Row& row : typed_rows()) rows_.push_back(row.to_dict());
  return rows_;
}

core::RunHistory Simulation::history() {
  return record::RunFile::read(simulated_dir, disk).value_or(record::RunFile{}).history;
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
  for (SimulatedWorker& worker : workers_) worker.close();
  run_until([&] {
    return std::ranges::all_of(
        workers_, [](const auto& worker) { return worker.dead || worker.machine.farewell(); });
  });
}

void Simulation::take_turns() {
  if (!chief_runs()) return;
  chief::run_turn(*chief_);
  while (!chief_->is_idle()) chief::run_turn(*chief_);
}

void Simulation::step() {
  now_ += core::tick;
  for (SimulatedWorker& worker : workers_) {
    if (worker.runs()) worker.tick();
  }
  for (bool delivered = true; std::exchange(delivered, false);) {
    take_turns();
    for (SimulatedRelay& relay : relays.all()) delivered |= relay.run_turn();
    for (SimulatedWorker& worker : workers_) delivered |= worker.runs() && worker.receive_one();
  }
  if (!chief_runs()) return;
  chief_->goes_on([] { return true; });
  take_turns();
  try {
    if (!faults.disk_hangs) record_->work();
  } catch (const Crash&) {
    crash();
  }
  take_turns();
}

}  // namespace gatherd::test
