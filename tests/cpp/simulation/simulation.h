#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <random>

#include "chief/server.h"
#include "client/cpp/logging/log_buffer.h"
#include "tests/cpp/simulation/simulated_disk.h"
#include "tests/cpp/simulation/simulated_lanes.h"
#include "tests/cpp/simulation/simulated_network.h"
#include "tests/cpp/simulation/simulated_record.h"
#include "tests/cpp/simulation/simulated_relays.h"
#include "worker/link.h"

namespace gatherd::test {

using core::Duration;
using core::Time;
using NamedPartials = std::vector<std::pair<std::string, proto::Partial>>;

inline proto::Partial number(double value) {
  return {.state = proto::Cell{.weight = 1, .value = value}};
}

/// Pairs of a name and a partial, as `reduce` sends them.
Bytes encoded(const NamedPartials& values);

class Simulation;

/// One rank: a real log buffer and link, and what its process is doing.
class SimulatedWorker {
 public:
  SimulatedWorker(Simulation& job, Rank rank, std::int64_t pid);

  void log(const NamedPartials& values, std::int64_t step, bool commit = false,
           std::string_view phase = "train");
  std::shared_ptr<const core::Completion> start(proto::Call call, Bytes payload = {},
                                                Duration timeout = std::chrono::seconds(1800),
                                                const proto::GroupSpec& group = {});
  void close() { link_.close({}); }

  /// What was in flight is lost, and the chief sees a new peer.
  void reconnect();
  [[nodiscard]] bool is_on_lane() const { return link_.lane() && machine.is_seated(); }

  const Rank rank;
  const std::int64_t pid;
  bool dead = false;
  /// Nothing passes between it and the chief.
  bool isolated = false;
  Time paused_until{};
  int lanes_opened = 0;

 private:
  friend class Simulation;

  [[nodiscard]] bool runs() const;
  void tick();
  /// False if no frame had come.
  bool receive_one();

  Simulation& job_;
  SimulatedRelays::Choice relay_;
  std::int64_t calls_ = 0;
  std::shared_ptr<client::LogBuffer> buffer_ = std::make_shared<client::LogBuffer>(false);
  worker::Link link_;

 public:
  core::WorkerMachine& machine = link_.machine();
};

/// A job of real workers, a real server and a real run store, under a simulated clock, network and
/// disk, and with no thread. A seed replays exactly.
class Simulation {
 public:
  struct Options {
    std::int32_t world_size = 2;
    core::ChiefSettings settings{};
    std::size_t worker_log_bytes = limits::worker_log_bytes;
    std::uint64_t seed = 0;
    Duration longest_delay{};
    /// Each chief has a new address, as on a private socket, and not the last one's, as on a port.
    bool chief_moves = false;
    bool has_lanes = false;
    Bug bug = Bug::nothing;
    /// How many have a relay. The ranks are dealt out to them in turn.
    int hosts = 0;
    /// There is one more, the chief's, and the chief sees every process.
    bool chief_has_ranks = false;
  };

  struct Faults {
    bool disk_hangs = false;
    Time chief_paused_until{};
    /// Whether a `Crash` on the disk is a loss of power.
    bool crash_cuts_power = false;
  };

  /// Returns once every rank is admitted.
  explicit Simulation(Options options);
  Simulation(const Simulation&) = delete;
  Simulation& operator=(const Simulation&) = delete;
  ~Simulation();

  /// The newest worker with that rank.
  SimulatedWorker& worker(Rank rank) { return *newest_.at(rank); }
  SimulatedWorker& add_worker(Rank rank);
  SimulatedWorker& add_guest() {
    return add_worker(core::first_guest + static_cast<Rank>(next_pid_));
  }

  void run_for(Duration duration);
  /// False if the condition does not hold within ten minutes.
  bool run_until(const std::function<bool()>& condition);
  void close_all();

  /// What it has not written is lost.
  void kill_chief();
  void start_chief();
  void set_network_faults(SimulatedNetwork::Faults of_all);

  // For its processes. A relay's `rank` is its pid with a minus.
  std::unique_ptr<transport::Connection> connect(const transport::Endpoint& endpoint, Rank rank,
                                                 const bool& isolated);
  void break_connections(Rank rank);
  [[nodiscard]] launch::Search search_for_chief() const;
  [[nodiscard]] os::System system();
  std::int64_t new_pid() { return next_pid_++; }

  [[nodiscard]] const Time& now() const { return now_; }
  [[nodiscard]] const Options& options() const { return options_; }
  [[nodiscard]] chief::Server* chief() const { return chief_.get(); }
  /// Of the newest, dead or alive.
  [[nodiscard]] std::string chief_id() const { return std::to_string(chief_pid_); }
  [[nodiscard]] bool has_lost_a_chief() const { return has_lost_a_chief_; }
  [[nodiscard]] const std::string& chief_log() const { return chief_log_; }

  // As they are in the files.
  std::vector<Row> typed_rows();
  const std::vector<Dict>& rows();
  core::RunHistory history();

  Faults faults;
  std::mt19937_64 random;
  SimulatedNetwork network;
  SimulatedLanes lanes;
  SimulatedRelays relays{*this};
  SimulatedDisk disk{random};
  /// Called when a chief has died.
  std::function<void()> on_chiefs_death;

 private:
  friend class SimulatedWorker;

  void step();
  void take_turns();
  void crash();
  [[nodiscard]] bool chief_runs() const { return chief_ && now_ >= faults.chief_paused_until; }

  Options options_;
  Time now_ = Time() + std::chrono::hours(1);
  std::int64_t next_pid_ = 1;
  std::int64_t chief_pid_ = 0;
  bool has_lost_a_chief_ = false;
  std::string chief_log_;
  std::unique_ptr<SimulatedRecord> record_;
  std::unique_ptr<chief::Server> chief_;
  std::deque<SimulatedWorker> workers_;
  std::map<Rank, SimulatedWorker*> newest_;
  std::vector<Dict> rows_;
};

}  // namespace gatherd::test
