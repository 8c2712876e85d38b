#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <ranges>

#include "base/text.h"
#include "daemon/commands.h"
#include "daemon/exec/endings.h"
#include "daemon/exec/foreground.h"
#include "daemon/exits.h"
#include "daemon/launch_environment.h"
#include "launch/chief_file.h"
#include "launch/default_directory.h"
#include "launch/placement.h"
#include "launch/under_exec.h"
#include "os/chief_lock.h"

namespace gatherd::cli {
namespace {

using namespace std::chrono_literals;

/// Empty unless a launcher above has made this process one of several, as `srun gatherd exec` does.
std::optional<launch::Placement> own_placement() try {
  const launch::Placement placement = launch::find_placement({}, std::nullopt);
  return placement.world_size > 1 ? std::optional(placement) : std::nullopt;
} catch (const InvalidArgument&) {
  return std::nullopt;
}

/// It starts no chief, since it cannot know on which host rank 0 will be. The ranks do that.
class Execution {
 public:
  /// Throws `Error` if no rank could attach.
  Execution(const ExecCommand& command, const chief::Options& options, Foreground& foreground)
      : command_(command), options_(options), foreground_(foreground) {
    if (!options.dir.empty()) {
      dir_ = os::absolute_path(options.dir);
    } else if (!placement_) {
      dir_ = os::absolute_path(launch::timestamped_run_directory());
    }
  }

  [[nodiscard]] Variables variables() const {
    Variables variables = own_variables();
    std::erase_if(variables,
                  [](const auto& entry) { return entry.first.starts_with(launch::exec_variable); });
    for (const chief::Setting& setting : chief::all_settings()) {
      const auto given = command_.flags.values.find(std::string(setting.key));
      if (given != command_.flags.values.end()) variables[setting.variable()] = given->second;
    }
    // The job may change its working directory.
    const std::string config = command_.flags.config.empty()
                                   ? os::variable("GATHERD_CONFIG").value_or("")
                                   : command_.flags.config;
    if (!config.empty()) variables["GATHERD_CONFIG"] = os::absolute_path(config);
    if (!dir_.empty())
      variables[options_.dir.empty() ? launch::exec_default_variable : "GATHERD_DIR"] = dir_;
    if (command_.watch_every > 0)
      variables["GATHERD_EXEC_WATCH"] = std::to_string(command_.watch_every);
    variables[launch::exec_variable] = hooks_.path();
    std::string& path = variables["PYTHONPATH"];
    path = hooks_.path() + (path.empty() ? "" : ":" + path);
    return variables;
  }

  void conclude(int status) try {
    notes_ = hooks_.read_notes();
    give_verdict(status);
  } catch (const std::exception& error) {
    if (!notes_.has_explained)
      report("warning", fmt::format("cannot give the verdict: {}", error.what()));
  }

 private:
  void give_verdict(int status) {
    const double ended = os::wall_time();
    std::vector<std::string> dirs = notes_.dirs;
    if (dirs.empty() && !dir_.empty()) dirs.push_back(dir_);
    bool has_run = false;
    for (const std::string& dir : dirs) {
      await_chief(dir, status == 0 && !foreground_.was_stopped());
      if (is_unused(dir)) {
        remove_unused_run(dir);
        continue;
      }
      if (dir == dirs.back()) record_exits(dir, status, ended);
      has_run = tell_of(dir) || has_run;
    }
    const int code = exit_code_of(status);
    const bool could_not_run = !notes_.has_run_python && (code == 126 || code == 127);
    if (!notes_.lacks_gatherd.empty()) {
      report("warning",
             fmt::format("{}\"{}\" has no gatherd, or one without `exec`; install it there",
                         notes_.ranks.empty() ? "no rank attached: " : "",
                         printable(notes_.lacks_gatherd)));
    } else if (notes_.ranks.empty() && !has_run && !notes_.has_explained && !could_not_run) {
      report("warning", "no rank attached: " + why_no_rank(status));
    }
  }

  /// The verdict is complete only when the chief has stopped. And the end of a container or a batch
  /// step would kill a chief that other hosts' ranks still need, so a job that went well waits for
  /// those. One that did not must exit soon, since its launcher then stops the other hosts.
  void await_chief(const std::string& dir, bool went_well) {
    const auto file = os::has_chief(dir) ? launch::ChiefFile::read(dir) : std::nullopt;
    if (file && !file->exits_with_job) return;
    const std::string sign = fmt::format("{}={}", launch::exec_variable, hooks_.path());
    const bool is_own = file && os::is_known_to_run(file->process) &&
                        std::ranges::count(os::environment_of(file->process.pid), sign) > 0;
    // It then stays for the ranks that are connected, but not for those that never came.
    if (is_own) kill(static_cast<pid_t>(file->process.pid), SIGTERM);
    const core::Duration longest =
        std::max<core::Duration>(is_own && went_well ? options_.settings.patience : 0s, 5s);
    for (const core::Time limit = os::now() + longest;
         os::has_chief(dir) && os::now() < limit && foreground_.sleep(10ms);) {
    }
  }

  [[nodiscard]] bool is_unused(const std::string& dir) const {
    std::error_code error;
    return notes_.unused_dirs.contains(dir) && !os::has_chief(dir) &&
           std::filesystem::file_size(std::filesystem::path(dir) / "metrics.jsonl", error) == 0;
  }

  void record_exits(const std::string& dir, int status, double time) {
    std::vector<SeenExit> exits = notes_.exits;
    for (SeenExit& exit : exits) {
      if (!exit.world_size) exit.world_size = notes_.world_size;
    }
    if (status != 0) exits.push_back(exit_of_command(dir, status, time));
    if (exits.empty()) return;
    // A job that has gone well in the end may have been restarted.
    const OwnAttempts attempts(dir, notes_, began_);
    if (status != 0 || !attempts.all().empty()) attempts.record(exits);
    settle_late_endings(dir, options_.on_finding);
  }

  SeenExit exit_of_command(const std::string& dir, int status, double time) {
    SeenExit own{.pid = foreground_.pid(),
                 .time = time,
                 .status = status,
                 .goodbye = goodbye_for_status(status)};
    if (foreground_.was_stopped()) own.goodbye.facts.origin = proto::ErrorFacts::Origin::stop;
    // Unless the command is a launcher itself, as in `srun gatherd exec -- torchrun`.
    const bool has_failed_as_rank =
        placement_ && notes_.ranks.empty() && !notes_.has_explained &&
        notes_.lacks_gatherd.empty() && !foreground_.was_stopped() &&
        notes_.world_size.value_or(placement_->world_size) == placement_->world_size;
    if (has_failed_as_rank) {
      own.rank = placement_->rank;
      own.world_size = placement_->world_size;
      // Its ending belongs to the attempt that the other ranks may be about to open.
      for (const core::Time limit = os::now() + 5s;
           OwnAttempts(dir, notes_, began_).all().empty() && os::now() < limit &&
           foreground_.sleep(100ms);) {
      }
    }
    return own;
  }

  /// False if this has had no attempt there.
  [[nodiscard]] bool tell_of(const std::string& dir) const {
    const OwnAttempts attempts(dir, notes_, began_);
    // Of a thousand tasks, the first few tell all, and the others only what is about themselves.
    const bool tells_all = !placement_ || placement_->rank < 8;
    const auto is_own = [&](Rank rank) {
      return std::ranges::count(notes_.ranks | std::views::values, rank) > 0;
    };
    for (const core::AttemptHistory* attempt : attempts.all()) {
      const std::string prefix =
          attempts.all().size() > 1 ? fmt::format("attempt {}: ", attempt->header.number) : "";
      for (const core::Finding& finding : attempt->header.findings) {
        if (tells_all || (finding.ranks.size() == 1 && is_own(finding.ranks[0])))
          report(finding.is_fault ? "error" : "warning", prefix + finding.line());
      }
    }
    if (attempts.all().empty()) return false;
    if (tells_all && options_.dir.empty())
      report("note", fmt::format("the run is in \"{}\"", printable(dir)));
    return true;
  }

  [[nodiscard]] std::string why_no_rank(int status) const {
    if (!notes_.has_run_python) {
      return "no Python ran gatherd's sitecustomize. It is lost under python -I, -E or -S, in a "
             "container or on a host that the command enters, and if PYTHONPATH is replaced";
    }
    return fmt::format(
        "{}no Python that has gatherd came to init_process_group, an optimizer's step or a "
        "tracker's call. One that runs with -I, -E or -S is not seen",
        status != 0 ? "the command failed, and " : "");
  }

  const ExecCommand& command_;
  const chief::Options& options_;
  Foreground& foreground_;
  const double began_ = os::wall_time();
  const std::optional<launch::Placement> placement_ = own_placement();
  const HookDirectory hooks_;
  /// Empty if the ranks must agree on one by themselves.
  std::string dir_;
  Notes notes_;
};

}  // namespace

int execute(const ExecCommand& command) {
  const chief::Options options = chief::load_options(command.flags);
  if (options.rows_to_stdout) {
    throw InvalidArgument(
        "exec leaves standard output to the command, so it cannot take the setting stdout; use "
        "`gatherd tail --json`");
  }
  Foreground foreground;
  std::optional<Execution> execution;
  try {
    if (!options.dir.empty()) os::make_directories(options.dir);
    execution.emplace(command, options, foreground);
  } catch (const Error& error) {
    report("warning", fmt::format("the job runs without gatherd: {}", error.what()));
  }
  const int status = foreground.run(
      command.command, execution ? as_entries(execution->variables()) : os::environment());
  if (execution) execution->conclude(status);
  execution.reset();
  return Foreground::end_like(status);
}

}  // namespace gatherd::cli
