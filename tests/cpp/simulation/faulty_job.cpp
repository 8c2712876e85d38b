#include "tests/cpp/simulation/faulty_job.h"

#include <set>

#include "record/paths.h"
#include "tests/cpp/simulation/reducer_samples.h"

namespace gatherd::test {
namespace {

using namespace std::chrono_literals;

/// What a round holds while it waits for its row to be written.
constexpr std::uint64_t round_bytes_per_rank = 1024;

/// Then nothing else may go wrong.
bool has_only_faults_of_relays(std::uint64_t seed) { return seed % 20 == 1; }

Simulation::Options options_for(std::uint64_t seed, Bug bug) {
  std::mt19937_64 random(~seed);
  std::uint64_t most_ranks = 4;
  if (seed % 8 == 7) most_ranks = seed % 64 == 63 ? 64 : 12;
  Simulation::Options options{
      .world_size = static_cast<std::int32_t>(most_ranks -
                                              (random() % std::min<std::uint64_t>(most_ranks, 16))),
      .settings = {.patience = random() % 2 == 0 ? 1s : 20s,
                   .heartbeat_timeout = 4s,
                   .max_log_bytes = random() % 4 == 0 ? 4096U : limits::mib},
      .worker_log_bytes = random() % 4 == 0 ? 1024U : limits::mib,
      .seed = seed,
      .longest_delay = std::chrono::milliseconds(random() % 150),
      .chief_moves = random() % 2 == 0,
      .has_lanes = seed % 3 == 1,
      .bug = bug};
  if (seed % 5 != 1 && seed % 5 != 3) return options;
  options.world_size = std::max(options.world_size, 2 + static_cast<Rank>(random() % 4));
  options.hosts = 1 + static_cast<int>(random() % (most_ranks > 4 ? 6 : 3));
  options.chief_has_ranks = random() % 4 == 0;
  options.settings.relay_children = 1 + static_cast<int>(random() % 2);
  if (has_only_faults_of_relays(seed)) options.settings.heartbeat_timeout = 30s;
  return options;
}

class FaultyJob {
 public:
  FaultyJob(std::uint64_t seed, Bug bug)
      : job_(options_for(seed, bug)), trainers_(size()), guest_(job_.add_guest()) {}

  std::string run() try {
    job_.set_network_faults(
        {.loss = chance(2) && !only_relays_fail() ? 0.1 : 0, .duplication = chance(2) ? 0.1 : 0});
    is_way_disturbed_ = job_.network.faults.loss > 0;
    job_.disk.faults.failure = chance(3) ? 0.2 : 0;
    job_.on_chiefs_death = [this] { excuse_those_who_left(); };
    for (const Time end = job_.now() + 20s; job_.now() < end && !all_finished();
         job_.run_for(core::tick)) {
      if (!only_relays_fail() && chance(25)) cause_fault();
      if (job_.options().hosts > 0 && chance(only_relays_fail() ? 20 : 80))
        cause_fault_of_a_relay();
      train();
    }
    heal();
    require(job_.run_until([&] { return train(), all_finished(); }), "the job does not finish");
    job_.run_for(5s);
    job_.run_until([&] {
      return guest_.machine.log_queue().bytes() == 0 || guest_.machine.chief_lost_since();
    });
    for (Rank rank = 0; rank < size(); ++rank) {
      const core::WorkerMachine& worker = job_.worker(rank).machine;
      // A farewell can wait in a lane or a relay until after the chief that sent it has died.
      trainers_[rank].left_before_a_crash |=
          worker.farewell() && worker.welcome() &&
          crashed_with_open_rows_.contains(worker.welcome()->chief_id);
      trainers_[rank].died_on_its_first_lane &= job_.options().hosts == 0 || !is_way_disturbed_;
    }
    if (only_relays_fail()) check_nothing_has_failed(trainers_, job_);
    check_rounds(trainers_);
    check_rows(trainers_, job_, guest_, guests_calls_);
    return job_.chief_log();
  } catch (Violation& violation) {
    violation.chief_log =
        job_.chief_log() + job_.disk.read(record::rows_path(simulated_dir)).value_or("");
    throw;
  }

 private:
  [[nodiscard]] Rank size() const { return job_.options().world_size; }
  [[nodiscard]] bool only_relays_fail() const {
    return has_only_faults_of_relays(job_.options().seed);
  }
  bool chance(std::uint64_t one_in) { return job_.random() % one_in == 0; }

  /// A rank whose farewell was lost is refused by a chief that finds the attempt complete.
  bool finished(Rank rank) {
    const SimulatedWorker& worker = job_.worker(rank);
    return worker.dead || worker.machine.farewell() ||
           (trainers_[rank].closing && worker.machine.refusal());
  }

  bool all_finished() {
    for (Rank rank = 0; rank < size(); ++rank) {
      if (!finished(rank)) return false;
    }
    return true;
  }

  void excuse_those_who_left() {
    const core::RunHistory history = job_.history();
    const core::AttemptHistory* attempt =
        history.attempts.empty() ? nullptr : &history.attempts.begin()->second;
    // A run that says it is complete has no open row, unless the disk has refused some.
    if (attempt != nullptr && attempt->header.outcome == core::AttemptOutcome::completed &&
        job_.disk.faults.failure == 0) {
      return;
    }
    crashed_with_open_rows_.insert(job_.chief_id());
    for (Rank rank = 0; rank < size(); ++rank) {
      trainers_[rank].left_before_a_crash |=
          finished(rank) ||
          (attempt != nullptr && attempt->seats.at(rank).state == core::SeatState::closed);
    }
  }

  void cause_fault() {
    SimulatedWorker& victim = job_.worker(static_cast<Rank>(job_.random() % size()));
    const Time a_while = job_.now() + std::chrono::milliseconds(job_.random() % 6000);
    const std::uint64_t fault = job_.random() % 24;
    if (job_.chief() == nullptr) {
      job_.start_chief();
    } else if (fault < 5) {
      if (!victim.dead) reconnect(chance(4) ? guest_ : victim);
    } else if (fault < 9) {
      victim.isolated = !victim.isolated;
    } else if (fault < 11) {
      victim.paused_until = a_while;
    } else if (fault < 12) {
      job_.faults.chief_paused_until = a_while;
      is_way_disturbed_ = true;
    } else if (fault < 15) {
      job_.faults.disk_hangs = !job_.faults.disk_hangs;
    } else if (fault < 16) {
      victim.dead = true;
      trainers_[victim.rank].died_on_its_first_lane =
          victim.is_on_lane() && victim.lanes_opened == 1 && !hung_up_on_.contains(victim.rank);
    } else if (fault < 20) {
      job_.kill_chief();
      if (chance(2)) job_.disk.lose_power();
    } else {
      job_.disk.faults.steps_until_crash = 1 + (job_.random() % 40);
      job_.faults.crash_cuts_power = chance(2);
    }
  }

  void reconnect(SimulatedWorker& worker) {
    if (worker.lanes_opened > 0) hung_up_on_.insert(worker.rank);
    worker.reconnect();
  }

  void cause_fault_of_a_relay() {
    const std::vector<SimulatedRelay*> relays = job_.relays.alive();
    if (relays.empty()) return;
    SimulatedRelay& victim = *relays[job_.random() % relays.size()];
    const std::uint64_t fault = job_.random() % 8;
    is_way_disturbed_ = true;
    if (fault < 3) {
      victim.kill();
    } else if (fault < 5) {
      victim.paused_until = job_.now() + std::chrono::milliseconds(job_.random() % 8000);
    } else if (fault < 7) {
      victim.isolated = !victim.isolated;
    } else {
      victim.reconnect();
    }
  }

  void heal() {
    job_.faults = {};
    job_.set_network_faults({});
    for (SimulatedRelay& relay : job_.relays.all()) relay.isolated = false;
    job_.disk.faults = {};
    if (job_.chief() == nullptr) job_.start_chief();
    for (Rank rank = 0; rank < size(); ++rank) job_.worker(rank).isolated = false;
  }

  static proto::Partial bit_of(std::int64_t call) {
    return {proto::Reducer::sum, proto::Domain::integer, 1,
            proto::Cell{.weight = 1, .integer = std::int64_t{1} << call}};
  }

  std::int64_t wild_step() { return 1000 + static_cast<std::int64_t>(job_.random() % 6); }

  void train() {
    if (guests_calls_ < Trainer::all_calls && guest_.machine.welcome() && chance(4))
      guest_.log({{std::to_string(size()), bit_of(guests_calls_++)}}, wild_step(), false,
                 wild_phase);
    for (Rank rank = 0; rank < size(); ++rank) {
      const SimulatedWorker& worker = job_.worker(rank);
      if (!finished(rank) && job_.now() >= worker.paused_until && !chance(3)) run_turn(rank);
      require(worker.machine.log_queue().bytes() <= job_.options().worker_log_bytes + 2048,
              "a worker outgrows its limit");
      check_nobody_is_ahead(trainers_, rank);
    }
    require(job_.chief() == nullptr ||
                job_.chief()->held_bytes() <=
                    job_.options().settings.max_log_bytes + (size() * round_bytes_per_rank) + 1024,
            "the chief outgrows its limit");
  }

  void run_turn(Rank rank) {
    Trainer& trainer = trainers_[rank];
    if (trainer.closing || (!trainer.rounds.empty() && !trainer.rounds.back()->done)) return;
    if (std::ssize(trainer.rounds) < trainer.calls / Trainer::calls_per_round) {
      reduce(rank);
    } else if (trainer.calls < Trainer::all_calls) {
      log(rank);
    } else {
      trainer.closing = true;
      job_.worker(rank).close();
    }
  }

  void reduce(Rank rank) {
    auto& rounds = trainers_[rank].rounds;
    const std::int64_t round = std::ssize(rounds);
    NamedPartials values;
    for (const proto::Reducer reducer : sampled_reducers())
      values.push_back(sample(reducer, value_of(rank, round)));
    proto::Call call{.kind = proto::CallKind::reduce};
    if (round % 2 == 1) call = {.kind = call.kind, .step = round, .phase = "eval"};
    const proto::GroupSpec group =
        round % 3 == 0 ? proto::GroupSpec{}
                       : proto::GroupSpec{"some", members_of(rounds.size(), rank, size())};
    rounds.push_back(job_.worker(rank).start(call, encoded(values),
                                             chance(3) && !only_relays_fail() ? 1s : 60s, group));
  }

  void log(Rank rank) {
    Trainer& trainer = trainers_[rank];
    const std::int64_t call = trainer.calls++;
    const bool commit = chance(4);
    NamedPartials values = {{std::to_string(rank), bit_of(call)}};
    if (chance(6)) return job_.worker(rank).log(values, wild_step(), commit, wild_phase);
    const proto::Reducer reducer = sampled_reducers()[call % sampled_reducers().size()];
    values.push_back(sample(reducer, value_of(rank, call)));
    const bool goes_back = chance(15) && trainer.next_odd_step < trainer.step;
    const std::int64_t step =
        goes_back ? std::exchange(trainer.next_odd_step, trainer.next_odd_step + 2) : trainer.step;
    job_.worker(rank).log(values, step, commit, chance(6) ? "val" : "train");
    trainer.step += commit || chance(3) ? 2 : 0;
  }

  Simulation job_;
  std::vector<Trainer> trainers_;
  SimulatedWorker& guest_;
  std::int64_t guests_calls_ = 0;
  std::set<std::string> crashed_with_open_rows_;
  /// Their first lane and its spool are gone, whether or not they have noticed.
  std::set<Rank> hung_up_on_;
  /// A relay may then not get a dead rank's spool to the chief.
  bool is_way_disturbed_ = false;
};

}  // namespace

Ranks members_of(std::size_t round, Rank rank, std::int32_t world_size) {
  Ranks members;
  for (Rank other = 0; other < world_size; ++other) {
    if (round % 3 == 0 || (round % 3 == 1 ? other % 2 == rank % 2 : other / 3 == rank / 3))
      members.push_back(other);
  }
  return members;
}

std::string run_faulty_job(std::uint64_t seed, Bug bug) { return FaultyJob(seed, bug).run(); }

}  // namespace gatherd::test
