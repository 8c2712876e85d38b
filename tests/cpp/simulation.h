#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <random>

#include "core/chief/chief_machine.h"
#include "core/worker/worker_machine.h"
#include "tests/cpp/planted_bugs.h"

namespace gatherd::test {

using core::Duration;
using core::Time;
using NamedPartials = std::vector<std::pair<std::string, proto::Partial>>;

inline proto::Partial number(double value) {
  return {.state = proto::Cell{.weight = 1, .value = value}};
}

class Simulation;

/// One rank: the real state machine, and what its connection and process are doing.
class SimulatedWorker {
 public:
  SimulatedWorker(Simulation& job, Rank rank, std::int64_t pid);

  void log(const NamedPartials& values, std::int64_t step, bool commit = false,
           std::string_view phase = "train");
  std::shared_ptr<const core::Completion> start(proto::Call call, Bytes payload = {},
                                                Duration timeout = std::chrono::seconds(1800));

  /// What was in flight is lost, and the chief sees a new peer.
  void reconnect();

  const Rank rank;
  const std::int64_t pid;
  core::WorkerMachine machine;
  core::Peer peer;
  bool dead = false;
  /// Nothing passes between it and the chief.
  bool isolated = false;
  Time paused_until{};
  std::vector<std::string> warnings;

 private:
  Simulation& job_;
};

/// A job of real state machines under a simulated clock, network and disk. A seed replays exactly.
class Simulation {
 public:
  struct Options {
    std::int32_t world_size = 2;
    core::ChiefSettings settings{};
    std::size_t worker_log_bytes = limits::worker_log_bytes;
    std::uint64_t seed = 0;
    Duration longest_delay{};
    Bug bug = Bug::nothing;
  };

  /// The chances are per message.
  struct Faults {
    double loss = 0;
    double duplication = 0;
    bool disk_hangs = false;
    Time chief_paused_until{};
  };

  /// Returns once every rank is admitted.
  explicit Simulation(Options options);

  /// The newest worker with that rank.
  SimulatedWorker& worker(Rank rank);
  SimulatedWorker& add_worker(Rank rank);

  void run_for(Duration duration);
  /// False if the condition does not hold within ten minutes.
  bool run_until(const std::function<bool()>& condition);
  void close_all();

  /// What it has not written is lost.
  void kill_chief();
  void start_chief();

  [[nodiscard]] Time now() const { return now_; }
  [[nodiscard]] const Options& options() const { return options_; }
  [[nodiscard]] core::ChiefMachine* chief() const { return chief_.get(); }
  [[nodiscard]] const std::vector<Dict>& rows() const { return rows_; }
  [[nodiscard]] const core::RunHistory& history() const { return history_; }
  [[nodiscard]] const std::string& chief_log() const { return chief_log_; }
  [[nodiscard]] bool has_ended(const proto::Process& process) const;

  Faults faults;
  std::mt19937_64 random;

 private:
  friend class SimulatedWorker;

  struct Packet {
    Time due;
    Bytes frame;
  };

  /// Each direction of a connection keeps its order.
  struct Connection {
    SimulatedWorker* worker;
    std::deque<Packet> to_chief;
    std::deque<Packet> to_worker;
  };

  void step();
  bool deliver();
  void serve();
  void send(const SimulatedWorker& worker, std::deque<Packet>& queue, const Bytes& frame);
  void empty_outbox(SimulatedWorker& worker);
  [[nodiscard]] bool runs(const SimulatedWorker& worker) const;
  [[nodiscard]] bool chief_runs() const { return chief_ && now_ >= faults.chief_paused_until; }

  Options options_;
  Time now_ = Time() + std::chrono::hours(1);
  std::int64_t next_pid_ = 1;
  std::int64_t chief_pid_ = 0;
  std::uint64_t next_peer_ = 0;
  std::unique_ptr<core::ChiefMachine> chief_;
  std::deque<SimulatedWorker> workers_;
  std::map<core::Peer, Connection> connections_;
  std::deque<core::RecordUpdate> unwritten_;
  core::RunHistory history_;
  std::vector<Dict> rows_;
  std::string chief_log_;
};

}  // namespace gatherd::test
