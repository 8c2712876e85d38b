#include "record/reading/recorded_status.h"

#include "os/file.h"
#include "os/process.h"
#include "record/run_file.h"

namespace gatherd::record {

core::JobStatus recorded_status(const std::string& dir, const std::string& chief_problem) {
  core::JobStatus status{.time = os::wall_time(), .dir = os::absolute_path(dir)};
  if (!chief_problem.empty())
    status.remarks.push_back(
        {true, "the chief does not answer, so this is from its record: " + chief_problem});
  std::string damage;
  const auto run = RunFile::read_unless_damaged(dir, &damage);
  if (!run || run->history.attempts.empty()) {
    const std::string problem =
        damage.empty() ? "run.json is missing" : "run.json is damaged: " + damage;
    status.remarks.push_back({true, run ? "no rank has ever connected" : problem});
    return status;
  }
  const core::AttemptHistory& newest = run->history.attempts.rbegin()->second;
  if (newest.header.outcome == core::AttemptOutcome::running && chief_problem.empty()) {
    status.remarks.push_back(
        {true, "the chief died while the job ran; this is the last that it recorded"});
  }
  const core::Time now = os::now();
  core::Roster roster(newest.header.world_size);
  roster.restore(newest.seats, now, status.time);
  for (const Rank rank : roster.ranks_that_are(core::SeatState::connected)) {
    roster[rank].last_heard = now - std::chrono::hours(1);
    if (os::has_ended(roster[rank].process)) roster.set_state(rank, core::SeatState::lost);
  }
  status.describe(newest.header, roster, now);
  status.mention_earlier_losses(run->history.attempts_with_losses());
  return status;
}

}  // namespace gatherd::record
