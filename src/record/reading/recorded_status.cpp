#include "record/reading/recorded_status.h"

#include <fmt/format.h>

#include "os/chief_lock.h"
#include "os/file.h"
#include "os/process.h"
#include "record/run_file.h"

namespace gatherd::record {

core::JobStatus recorded_status(const std::string& dir, const std::string& chief_problem,
                                std::optional<core::AttemptNumber> attempt) {
  core::JobStatus status{.time = os::wall_time(), .dir = os::absolute_path(dir)};
  if (!chief_problem.empty())
    status.remarks.push_back(
        {true, "the chief does not answer, so this is from its record: " + chief_problem});
  std::string damage;
  const auto run = RunFile::read_unless_damaged(dir, &damage);
  if (attempt && run && !run->history.attempts.contains(*attempt)) {
    const auto& all = run->history.attempts;
    throw Error(
        fmt::format("this run has no attempt {}{}", *attempt,
                    all.empty() ? "" : fmt::format("; its last is {}", all.rbegin()->first)));
  }
  if (!run || run->history.attempts.empty()) {
    const std::string problem =
        damage.empty() ? "run.json is missing" : "run.json is damaged: " + damage;
    status.remarks.push_back({true, run ? "no rank has ever connected" : problem});
    return status;
  }
  const core::AttemptHistory& shown =
      attempt ? run->history.attempts.at(*attempt) : run->history.attempts.rbegin()->second;
  if (shown.header.outcome == core::AttemptOutcome::running && !os::has_chief(dir)) {
    status.remarks.push_back(
        {true, "the chief died while the job ran; this is the last that it recorded"});
  }
  const core::Time now = os::now();
  core::Roster roster(shown.header.world_size);
  roster.restore(shown.seats, now, status.time);
  for (const Rank rank : roster.ranks_that_are(core::SeatState::connected)) {
    roster[rank].last_heard = now - std::chrono::hours(1);
    if (os::has_ended(roster[rank].process)) roster.set_state(rank, core::SeatState::lost);
  }
  status.describe(shown.header, roster, now);
  status.mention_earlier_losses(run->history.attempts_with_losses());
  return status;
}

List earlier_attempts(const std::string& dir, core::AttemptNumber attempt) {
  constexpr core::AttemptNumber most_listed = 32;
  List listed;
  const auto run = attempt > 0 ? RunFile::read_unless_damaged(dir) : std::nullopt;
  if (!run) return listed;
  for (const auto& [number, earlier] : run->history.attempts) {
    if (number >= attempt || number + most_listed < attempt) continue;
    const core::AttemptHeader& header = earlier.header;
    listed.emplace_back(
        Dict{{"attempt", number},
             {"outcome", core::outcome_names[static_cast<std::size_t>(header.outcome)]},
             {"findings", core::to_list(header.findings)}});
  }
  return listed;
}

std::set<std::string> bad_hosts(const std::string& dir) {
  std::set<std::string> hosts;
  const auto run = RunFile::read(dir);
  if (!run) return hosts;
  for (const auto& [number, attempt] : run->history.attempts) {
    for (const core::Finding& finding : attempt.header.findings) {
      if (finding.is_certain &&
          (finding.cause == core::Cause::gpu || finding.cause == core::Cause::network))
        hosts.insert(finding.hosts.begin(), finding.hosts.end());
    }
  }
  return hosts;
}

}  // namespace gatherd::record
