// Runs jobs under seeded faults, and checks what must hold whatever happens. GATHERD_SEEDS sets
// how many seeds run, and GATHERD_FIRST_SEED where they start.
#include <fmt/format.h>

#include "os/process.h"
#include "proto/value_codec.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/simulation.h"

namespace gatherd::test {
namespace {

using namespace std::chrono_literals;

constexpr std::int64_t calls_per_rank = 60;
constexpr std::int64_t calls_per_round = 10;

struct Violation : std::runtime_error {
  using std::runtime_error::runtime_error;
};

void require(bool condition, std::string_view what) {
  if (!condition) throw Violation(std::string(what));
}

proto::Partial integer_sum(std::int64_t value) {
  return {proto::Reducer::sum, proto::Domain::integer, 1,
          proto::Cell{.weight = 1, .integer = value}};
}

/// Call n of a rank adds 2^n to the rank's own key, so the rows tell which calls they hold.
struct Trainer {
  std::int64_t calls = 0;
  std::int64_t step = 0;
  std::vector<std::shared_ptr<const core::Completion>> rounds;
  bool closing = false;
  /// What a rank that has gone left in open rows is lost if the chief dies too.
  bool left_before_a_crash = false;
};

class FaultyJob {
 public:
  FaultyJob(std::uint64_t seed, Bug bug) : job_(options_for(seed, bug)), trainers_(size()) {}

  /// Returns the chief's log.
  std::string run() {
    job_.faults.loss = chance(2) ? 0.1 : 0;
    job_.faults.duplication = chance(2) ? 0.1 : 0;
    for (const Time end = job_.now() + 20s; job_.now() < end && !all_finished();
         job_.run_for(core::tick)) {
      if (chance(25)) cause_fault();
      train();
    }
    heal();
    require(job_.run_until([&] { return train(), all_finished(); }), "the job does not finish");
    job_.run_for(5s);
    check_rounds();
    check_rows();
    return job_.chief_log();
  }

 private:
  static Simulation::Options options_for(std::uint64_t seed, Bug bug) {
    std::mt19937_64 random(~seed);
    return {.world_size = static_cast<std::int32_t>(1 + (random() % 4)),
            .settings = {.patience = random() % 2 == 0 ? 1s : 20s,
                         .heartbeat_timeout = 4s,
                         .max_log_bytes = random() % 4 == 0 ? 4096U : limits::mib},
            .worker_log_bytes = random() % 4 == 0 ? 1024U : limits::mib,
            .seed = seed,
            .longest_delay = std::chrono::milliseconds(random() % 150),
            .bug = bug};
  }

  [[nodiscard]] std::size_t size() const {
    return static_cast<std::size_t>(job_.options().world_size);
  }
  bool chance(std::uint64_t one_in) { return job_.random() % one_in == 0; }
  SimulatedWorker& worker(std::size_t rank) { return job_.worker(static_cast<Rank>(rank)); }

  /// A rank whose farewell was lost is refused by a chief that finds the attempt complete.
  bool finished(std::size_t rank) {
    const core::WorkerMachine& machine = worker(rank).machine;
    return worker(rank).dead || machine.farewell() ||
           (trainers_[rank].closing && machine.refusal());
  }

  /// As the record has it. The rank itself may still be waiting for its farewell.
  bool has_closed(std::size_t rank) {
    const auto& attempts = job_.history().attempts;
    return !attempts.empty() &&
           attempts.begin()->second.seats.at(rank).state == core::SeatState::closed;
  }

  bool all_finished() {
    for (std::size_t rank = 0; rank < size(); ++rank) {
      if (!finished(rank)) return false;
    }
    return true;
  }

  void cause_fault() {
    SimulatedWorker& victim = worker(job_.random() % size());
    const Time a_while = job_.now() + std::chrono::milliseconds(job_.random() % 6000);
    const std::uint64_t fault = job_.random() % 20;
    if (job_.chief() == nullptr) {
      job_.start_chief();
    } else if (fault < 5) {
      victim.reconnect();
    } else if (fault < 9) {
      victim.isolated = !victim.isolated;
    } else if (fault < 11) {
      victim.paused_until = a_while;
    } else if (fault < 12) {
      job_.faults.chief_paused_until = a_while;
    } else if (fault < 15) {
      job_.faults.disk_hangs = !job_.faults.disk_hangs;
    } else if (fault < 16) {
      victim.dead = true;
    } else {
      job_.kill_chief();
      for (std::size_t rank = 0; rank < size(); ++rank)
        trainers_[rank].left_before_a_crash |= finished(rank) || has_closed(rank);
    }
  }

  void heal() {
    job_.faults = {};
    if (job_.chief() == nullptr) job_.start_chief();
    for (std::size_t rank = 0; rank < size(); ++rank) worker(rank).isolated = false;
  }

  void train() {
    for (std::size_t rank = 0; rank < size(); ++rank) {
      if (!finished(rank) && job_.now() >= worker(rank).paused_until && !chance(3)) take_turn(rank);
      require(worker(rank).machine.log_queue().bytes() <= job_.options().worker_log_bytes + 2048,
              "a worker outgrows its limit");
      check_nobody_is_ahead(trainers_[rank]);
    }
    require(job_.chief() == nullptr ||
                job_.chief()->held_bytes() <= job_.options().settings.max_log_bytes + 1024,
            "the chief outgrows its limit");
  }

  void take_turn(std::size_t rank) {
    Trainer& trainer = trainers_[rank];
    if (trainer.closing || (!trainer.rounds.empty() && !trainer.rounds.back()->done)) return;
    if (std::ssize(trainer.rounds) < trainer.calls / calls_per_round) {
      proto::Writer values;
      values.text("x");
      proto::write_partial(values, integer_sum((std::ssize(trainer.rounds) + 1) << (8 * rank)));
      trainer.rounds.push_back(worker(rank).start(
          {.kind = proto::CallKind::reduce}, std::move(values).finish(), chance(3) ? 1s : 60s));
    } else if (trainer.calls < calls_per_rank) {
      trainer.step += chance(2) ? 1 : 0;
      const std::int64_t step = chance(15) ? trainer.step / 2 : trainer.step;
      worker(rank).log({{std::to_string(rank), integer_sum(std::int64_t{1} << trainer.calls++)}},
                       step, chance(4), chance(6) ? "val" : "train");
    } else {
      trainer.closing = true;
      worker(rank).machine.close(job_.now(), {});
    }
  }

  void check_nobody_is_ahead(const Trainer& trainer) const {
    if (trainer.rounds.empty() || !trainer.rounds.back()->done || trainer.rounds.back()->failure)
      return;
    for (const Trainer& other : trainers_) {
      require(other.rounds.size() >= trainer.rounds.size(),
              "a rank got an ack for a round that another has not entered");
    }
  }

  void check_rounds() {
    for (std::size_t round = 0; round < calls_per_rank / calls_per_round; ++round) {
      std::int64_t exact = 0;
      for (std::size_t rank = 0; rank < size(); ++rank)
        exact += static_cast<std::int64_t>((round + 1) << (8 * rank));
      const core::Completion* first = nullptr;
      for (const Trainer& trainer : trainers_) {
        if (round >= trainer.rounds.size() || !trainer.rounds[round]->done) continue;
        const core::Completion& own = *trainer.rounds[round];
        require(own.failure || proto::decode_value(own.payload).at("x") == Value(exact),
                "a result is wrong");
        require(!own.failure || own.failure->kind == proto::FailureKind::timeout ||
                    own.failure->ends_group(),
                "a round fails for no reason");
        // A rank that has lost its chief cannot learn the outcome, and says so.
        if (own.failure && own.failure->ends_group()) continue;
        if (first == nullptr) first = &own;
        require(own.failure.has_value() == first->failure.has_value(),
                "members see different outcomes");
      }
    }
  }

  void check_rows() {
    std::vector<std::uint64_t> recorded(size());
    std::map<std::string, std::int64_t> last_steps;
    for (const Dict& row : job_.rows()) {
      if (row.find("late") == nullptr) {
        const auto [last, is_first] = last_steps.try_emplace(row.at("phase").as<std::string>(), -1);
        require(std::exchange(last->second, row.at("step").as<std::int64_t>()) <
                    row.at("step").as<std::int64_t>(),
                "a step is written twice");
      }
      for (const auto& [key, value] : row.at("metrics").as<Dict>()) {
        std::uint64_t& calls = recorded.at(std::stoul(key.as<std::string>()));
        const auto more = static_cast<std::uint64_t>(value.as<std::int64_t>());
        require((calls & more) == 0, "a call is recorded twice");
        calls |= more;
      }
    }
    for (std::size_t rank = 0; rank < size(); ++rank) {
      if (worker(rank).dead || trainers_[rank].left_before_a_crash) continue;
      const auto unrecorded =
          static_cast<std::uint64_t>(calls_per_rank - std::popcount(recorded[rank]));
      require(unrecorded <= worker(rank).machine.dropped_calls(),
              "a call is neither recorded nor counted as lost");
    }
  }

  Simulation job_;
  std::vector<Trainer> trainers_;
};

std::string violation_of(std::uint64_t seed, Bug bug = Bug::nothing) {
  return error_text<Violation>([&] { FaultyJob(seed, bug).run(); });
}

TEST_CASE(
    "under random faults, rounds stay in lockstep and each call is recorded once or counted") {
  const std::uint64_t first = std::stoull(os::variable("GATHERD_FIRST_SEED").value_or("0"));
  const std::uint64_t count = std::stoull(os::variable("GATHERD_SEEDS").value_or("2000"));
  std::string violations;
  for (std::uint64_t seed = first; seed < first + count && violations.size() < 1000; ++seed) {
    if (const std::string what = violation_of(seed); !what.empty())
      violations += fmt::format("seed {}: {}\n", seed, what);
  }
  INFO(violations);
  CHECK(violations.empty());
}

TEST_CASE("a seed replays exactly") {
  CHECK(FaultyJob(7, Bug::nothing).run() == FaultyJob(7, Bug::nothing).run());
}

TEST_CASE("the checks catch each planted bug") {
  const std::map<Bug, std::string> symptoms = {
      {Bug::restarted_chief_forgets_marks, "twice"},
      {Bug::chief_acks_before_all_have_come, "a round that another has not entered"},
      {Bug::chief_leaves_out_a_rank, "a result is wrong"},
      {Bug::chief_tells_one_rank_another_outcome, "members see different outcomes"},
      {Bug::chief_never_says_farewell, "does not finish"},
      {Bug::chief_ignores_its_limit, "the chief outgrows"},
      {Bug::disk_confirms_a_lost_row, "neither recorded nor counted"},
      {Bug::worker_ignores_its_limit, "a worker outgrows"}};
  for (const auto& [bug, symptom] : symptoms) {
    constexpr std::uint64_t most_seeds = 200;
    std::uint64_t seed = 0;
    while (seed < most_seeds && !contains(violation_of(seed, bug), symptom)) ++seed;
    INFO(symptom);
    CHECK(seed < most_seeds);
  }
}

}  // namespace
}  // namespace gatherd::test
