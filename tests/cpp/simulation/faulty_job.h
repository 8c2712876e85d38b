#pragma once

#include <stdexcept>

#include "tests/cpp/simulation/simulation.h"

namespace gatherd::test {

struct Violation : std::runtime_error {
  using std::runtime_error::runtime_error;

  std::string chief_log{};
};

inline void require(bool condition, std::string_view what) {
  if (!condition) throw Violation(std::string(what));
}

/// What a rank has done. Its call n adds 2^n to a key of its own, so the rows tell which calls they
/// hold, and with that what each of their other keys must be.
struct Trainer {
  static constexpr std::int64_t all_calls = 60;
  static constexpr std::int64_t calls_per_round = 10;

  std::int64_t calls = 0;
  /// It rises by twos, and the odd steps come out of order, so that no key is rewound.
  std::int64_t step = 0;
  std::int64_t next_odd_step = 1;
  std::vector<std::shared_ptr<const core::Completion>> rounds;
  bool closing = false;
  /// What a rank that has gone left in open rows is lost if the chief dies too.
  bool left_before_a_crash = false;
  bool died_on_its_first_lane = false;
};

/// The phase in which steps jump about, so that keys are rewound. Its calls have only their bit.
inline constexpr std::string_view wild_phase = "wild";

/// What a rank reports in its call or its round number `turn`.
inline std::int64_t value_of(Rank rank, std::int64_t turn) {
  return 1 + (((37 * std::int64_t{rank}) + (11 * turn)) % 97);
}

/// The whole job, the even or the odd ranks, and groups of up to three neighbours take turns.
Ranks members_of(std::size_t round, Rank rank, std::int32_t world_size);

/// Runs a job under the seed's faults, and returns the chief's log. Throws `Violation`.
std::string run_faulty_job(std::uint64_t seed, Bug bug);

// What must hold whatever has happened. These throw `Violation`.
void check_nobody_is_ahead(const std::vector<Trainer>& trainers, Rank rank);
void check_nothing_has_failed(const std::vector<Trainer>& trainers, Simulation& job);
void check_rounds(const std::vector<Trainer>& trainers);
/// The guest's key is the number after the last rank's.
void check_rows(const std::vector<Trainer>& trainers, Simulation& job, const SimulatedWorker& guest,
                std::int64_t guests_calls);

}  // namespace gatherd::test
