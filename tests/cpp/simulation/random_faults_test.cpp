// Runs jobs under seeded faults, and checks what must hold whatever happens. GATHERD_SEEDS sets
// how many seeds run, and GATHERD_FIRST_SEED where they start. One seed alone shows the chief's
// log and the rows.
#include <fmt/format.h>

#include "os/process.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/simulation/faulty_job.h"

namespace gatherd::test {
namespace {

std::string violation_of(std::uint64_t seed, Bug bug) {
  return error_text<Violation>([&] { run_faulty_job(seed, bug); });
}

TEST_CASE(
    "under random faults, rounds stay in lockstep and each call is recorded once or counted") {
  const std::uint64_t first = std::stoull(os::variable("GATHERD_FIRST_SEED").value_or("0"));
  const std::uint64_t count = std::stoull(os::variable("GATHERD_SEEDS").value_or("2000"));
  std::string violations;
  for (std::uint64_t seed = first; seed < first + count && violations.size() < 1000; ++seed) {
    try {
      run_faulty_job(seed, Bug::nothing);
    } catch (const Violation& violation) {
      violations += fmt::format("seed {}: {}\n{}", seed, violation.what(),
                                count == 1 ? violation.chief_log : "");
    }
  }
  INFO(violations);
  CHECK(violations.empty());
}

TEST_CASE("calls that a relay has added up are recorded once when their passes are told apart") {
  // Rare among the seeds: large jobs whose ranks go back at random while the chief crashes.
  for (const std::uint64_t seed : {25'663, 96'511, 139'263})
    CHECK_NOTHROW(run_faulty_job(seed, Bug::nothing));
}

TEST_CASE("a seed replays exactly") {
  CHECK(run_faulty_job(7, Bug::nothing) == run_faulty_job(7, Bug::nothing));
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
      {Bug::worker_ignores_its_limit, "a worker outgrows"},
      {Bug::link_loses_calls_while_the_chief_is_away, "neither recorded nor counted"},
      {Bug::server_takes_a_row_for_written_when_it_hands_it_over, "neither recorded nor counted"},
      {Bug::journal_is_not_synced, "twice"},
      {Bug::journal_is_replaced_before_the_rows_are_synced, "neither recorded nor counted"}};
  for (const auto& [bug, symptom] : symptoms) {
    constexpr std::uint64_t most_seeds = 200;
    std::uint64_t seed = 0;
    while (seed < most_seeds && !contains(violation_of(seed, bug), symptom)) ++seed;
    INFO("bug " << static_cast<int>(bug) << ": " << symptom);
    CHECK(seed < most_seeds);
  }
}

}  // namespace
}  // namespace gatherd::test
