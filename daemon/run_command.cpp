#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <set>

#include "base/text.h"
#include "core/chief/membership/admission.h"
#include "daemon/child.h"
#include "daemon/commands.h"
#include "daemon/exits.h"
#include "daemon/launch_environment.h"
#include "daemon/signals.h"
#include "launch/chief_file.h"
#include "launch/default_directory.h"
#include "launch/viewer.h"
#include "os/chief_lock.h"
#include "os/process.h"
#include "record/late_endings.h"

namespace gatherd::cli {
namespace {

using namespace std::chrono_literals;
using os::now;
namespace fs = std::filesystem;
using Attempts = std::map<core::AttemptNumber, core::AttemptHistory>;

/// After a failure, the other workers get this long to learn of it from the chief and say so.
constexpr core::Duration time_to_notice = 2s;
constexpr int not_executable = 127;

struct Exit {
  Rank rank;
  int status;
  double time;
  /// The launcher had told it to stop.
  bool was_stopped;

  [[nodiscard]] proto::Goodbye goodbye() const {
    proto::Goodbye told = goodbye_for_status(status);
    if (was_stopped) told.facts.origin = proto::ErrorFacts::Origin::stop;
    return told;
  }
};

bool has_had_no_rank(const std::string& dir) try {
  return launch::Viewer::of_directory(dir).ask(proto::StatusQuery{}, 4s).at("attempt") == Value();
} catch (const Error&) {
  return false;
}

class Launch {
 public:
  /// `given_dir` may be empty.
  Launch(const RunCommand& command, const std::string& given_dir)
      : command_(command),
        dir_(
            os::absolute_path(given_dir.empty() ? launch::timestamped_run_directory() : given_dir)),
        run_link_(given_dir.empty() ? fs::path(dir_).replace_filename(
                                          ".run-" + fs::path(dir_).filename().string())
                                    : fs::path()),
        environment_(dir_, run_link_, command.ranks, command.flags) {}

  int run() {
    int code = 0;
    try {
      code = await_chief();
      if (code == 0) run_workers();
    } catch (const Error& error) {
      report("error", error.what());
      code = dynamic_cast<const CannotExecute*>(&error) != nullptr ? not_executable : 1;
    }
    end_leftovers();
    stop_chief();
    for (PrefixedStream& stream : streams_) stream.finish();
    record_exits();
    const core::AttemptHeader attempt = telling_attempt();
    for (const core::Finding& finding : attempt.findings) {
      report(finding.is_fault ? "error" : "warning", finding.line());
    }
    return code != 0 ? code : code_of_first_failure(attempt);
  }

 private:
  /// Returns an exit code if the launch cannot go on.
  int await_chief() {
    if (os::has_chief(dir_)) return 0;
    start_chief();
    const auto is_ready = [&] {
      const auto file = os::has_chief(dir_) ? launch::ChiefFile::read(dir_) : std::nullopt;
      return file && file->process.pid == chief_;
    };
    while (chief_ != 0 && stop_signal_ == 0 && !is_ready()) wait(2ms);
    if (stop_signal_ != 0) return 128 + stop_signal_;
    return chief_ != 0 ? 0 : std::max(1, exit_code_of(chief_status_));
  }

  void start_chief() {
    std::vector<std::string> arguments = {os::own_executable(), "chief", "--dir=" + dir_,
                                          "--outlast-ranks"};
    if (!command_.flags.config.empty()) arguments.push_back("--config=" + command_.flags.config);
    for (const chief::Setting& setting : chief::all_settings()) {
      const auto given = command_.flags.values.find(std::string(setting.key));
      if (given != command_.flags.values.end() && setting.key != "dir" && !given->second.empty()) {
        arguments.push_back(setting.flag() + "=" + given->second);
      }
    }
    chief_ = start_child({arguments, environment_.for_chief(), "[chief] ", SIGTERM}, streams_);
    next_chief_start_ = now() + 1s;
  }

  void run_workers() {
    const std::size_t width = std::to_string(command_.ranks - 1).size();
    for (int rank = 0; rank < command_.ranks; ++rank) {
      const std::string prefix = fmt::format("[{:>{}}] ", rank, width);
      workers_[start_child({command_.command, environment_.for_rank(rank), prefix, SIGKILL},
                           streams_)] = rank;
    }
    while (!workers_.empty()) {
      wait(100ms);
      answer_run_link();
      if (now() >= terminate_at_) stop_workers(SIGTERM);
      if (now() >= kill_at_) signal_workers(SIGKILL);
      if (chief_ == 0 && now() >= next_chief_start_ && !workers_.empty() && !os::has_chief(dir_))
        replace_chief();
    }
  }

  /// A chief that was told to stop goes when its ranks have closed, which is before they exit.
  /// Should they connect again, rank 0 starts another.
  void replace_chief() {
    const auto attempts = recorded_attempts();
    if (chief_status_ == 0 && !attempts.empty() && !attempts.rbegin()->second.may_resume()) {
      next_chief_start_ = core::Time::max();
      return;
    }
    report("warning", "the chief " + ending_of(chief_status_) + "; starting another");
    start_chief();
  }

  /// A link that is granted stays, so that commands with no directory find the script's run.
  void answer_run_link() {
    std::error_code error;
    const fs::path wanted = has_moved_ ? fs::path() : fs::read_symlink(run_link_, error);
    if (wanted.empty()) return;
    has_moved_ = chief_ != 0 && has_had_no_rank(dir_) && move_chief(wanted);
    if (!has_moved_) fs::remove(run_link_, error);
  }

  bool move_chief(const std::string& dir) {
    report("note",
           fmt::format("the script has chosen the run directory \"{}\"; moving the chief there",
                       printable(dir)));
    stop_chief();
    remove_unused_run(std::exchange(dir_, dir));
    if (await_chief() == 0 && chief_ != 0) return true;
    // Rank 0 now tries by itself, and raises an error that says what is wrong.
    next_chief_start_ = core::Time::max();
    return false;
  }

  /// Copies output and takes signals until something has happened.
  void wait(std::chrono::milliseconds longest) {
    std::erase_if(streams_, [](const PrefixedStream& stream) { return stream.descriptor() < 0; });
    std::vector<pollfd> sources = {{signals_.descriptor(), POLLIN, 0}};
    for (const PrefixedStream& stream : streams_)
      sources.push_back({stream.descriptor(), POLLIN, 0});
    poll(sources.data(), sources.size(), static_cast<int>(longest.count()));
    for (std::size_t i = 0; i < streams_.size(); ++i) {
      if (sources[i + 1].revents != 0) streams_[i].copy();
    }
    while (const auto signal = signals_.take()) {
      if (*signal == SIGUSR1 || *signal == SIGUSR2) {
        signal_workers(*signal);
      } else if (*signal != SIGCHLD) {
        stop_signal_ = *signal;
        stop_workers(*signal);
      }
    }
    int status = 0;
    for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG)) > 0;) reap(pid, status);
  }

  void reap(pid_t pid, int status) {
    if (pid == chief_) {
      chief_ = 0;
      chief_status_ = status;
    }
    const auto worker = workers_.extract(pid);
    if (!worker || status == 0) return;
    failures_.push_back(
        {worker.mapped(), status, os::wall_time(), stopped_ranks_.contains(worker.mapped())});
    if (failures_.size() > 1 || stop_signal_ != 0) return;
    for (PrefixedStream& stream : streams_) stream.copy();
    report("error", fmt::format("rank {} {}{}", worker.mapped(), ending_of(status),
                                workers_.empty() ? "" : "; stopping the others"));
    terminate_at_ = now() + time_to_notice;
  }

  void signal_workers(int signal) const {
    for (const auto& [pid, rank] : workers_) kill(-pid, signal);
  }

  void stop_workers(int signal) {
    for (const auto& [pid, rank] : workers_) stopped_ranks_.insert(rank);
    signal_workers(signal);
    signal_workers(SIGCONT);
    terminate_at_ = core::Time::max();
    kill_at_ = std::min(kill_at_, now() + core::to_duration(core::Seconds(command_.grace_seconds)));
  }

  /// What the workers started is handed to this process as they end, one generation at a time.
  void end_leftovers() {
    std::set<pid_t> asked;
    const core::Time start = now();
    while (now() < start + 10s) {
      std::vector<pid_t> leftovers = living_children();
      std::erase(leftovers, chief_);
      if (leftovers.empty()) break;
      for (const pid_t pid : leftovers) {
        if (asked.insert(pid).second) kill(pid, SIGTERM);
        if (now() > start + 2s) kill(pid, SIGKILL);
      }
      wait(20ms);
    }
    wait(0ms);
  }

  void stop_chief() {
    if (chief_ != 0) kill(chief_, SIGTERM);
    for (const core::Time deadline = now() + 30s; chief_ != 0; wait(100ms)) {
      if (now() > deadline) kill(chief_, SIGKILL);
    }
  }

  /// Adds what the chief cannot know: the codes of ranks that had closed, died without a word, or
  /// began the failure before they connected.
  void record_exits() const try {
    const auto run = failures_.empty() ? std::nullopt : record::RunFile::read_unless_damaged(dir_);
    if (!run) return;
    const auto& attempts = run->history.attempts;
    const core::AttemptHistory* last = attempts.empty() ? nullptr : &attempts.rbegin()->second;
    const bool is_ours = last != nullptr && last->header.job == environment_.job();
    if (is_ours && last->header.world_size != command_.ranks) return;
    const core::AttemptNumber number =
        last != nullptr ? last->header.number + (is_ours ? 0 : 1) : 0;
    for (const Exit& exit : failures_) {
      using State = core::SeatState;
      const State state = is_ours ? last->seats[exit.rank].state : State::never_seen;
      const bool is_unexplained = state == State::lost
                                      ? leaves_no_last_words(exit.status)
                                      : state == State::never_seen && &exit == failures_.data();
      if (state != State::closed && (exit.was_stopped || !is_unexplained)) continue;
      record::save_late_ending(dir_, {.attempt = number,
                                      .job = environment_.job(),
                                      .world_size = command_.ranks,
                                      .rank = exit.rank,
                                      .time = exit.time,
                                      .goodbye = exit.goodbye()});
    }
    settle_late_endings(dir_, chief::load_options(command_.flags).on_finding);
  } catch (const Error& error) {
    report("warning", fmt::format("the record lacks the exit codes: {}", error.what()));
  }

  /// Those of this launch.
  [[nodiscard]] Attempts recorded_attempts() const try {
    auto run = record::RunFile::read_unless_damaged(dir_).value_or(record::RunFile{});
    std::erase_if(run.history.attempts,
                  [&](const auto& entry) { return entry.second.header.job != environment_.job(); });
    return std::move(run.history.attempts);
  } catch (const Error&) {
    // The chief has said what is wrong with the directory.
    return {};
  }

  /// The first that has failed, or else the last.
  [[nodiscard]] core::AttemptHeader telling_attempt() const {
    core::AttemptHeader chosen;
    for (const auto& [number, attempt] : recorded_attempts()) {
      if (!chosen.failed_rank) chosen = attempt.header;
    }
    return chosen;
  }

  /// A rank that fails makes the others fail, and one of those may well exit before it does.
  [[nodiscard]] int code_of_first_failure(const core::AttemptHeader& attempt) const {
    for (const Exit& exit : failures_) {
      if (attempt.failed_rank == exit.rank && !exit.was_stopped) return exit_code_of(exit.status);
    }
    return failures_.empty() ? 0 : exit_code_of(failures_.front().status);
  }

  const RunCommand& command_;
  std::string dir_;
  /// See `launch::run_link_variable`. Empty if the directory was given.
  const fs::path run_link_;
  bool has_moved_ = false;
  const LaunchEnvironment environment_;
  const SignalQueue signals_{SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2};
  std::vector<PrefixedStream> streams_;
  pid_t chief_ = 0;
  int chief_status_ = 0;
  /// Stays at its end of time if the chief is someone else's.
  core::Time next_chief_start_ = core::Time::max();
  /// The ranks that are running, by pid.
  std::map<pid_t, int> workers_;
  /// In the order of their exits.
  std::vector<Exit> failures_;
  std::set<int> stopped_ranks_;
  int stop_signal_ = 0;
  core::Time terminate_at_ = core::Time::max();
  core::Time kill_at_ = core::Time::max();
};

}  // namespace

int execute(const RunCommand& command) {
  const chief::Options options = chief::load_options(command.flags);
  if (options.settings.world_size.value_or(command.ranks) != command.ranks &&
      !os::variable("GATHERD_WORLD_SIZE")) {
    throw InvalidArgument(fmt::format("-n is {}, and the config's world_size is {}", command.ranks,
                                      options.settings.world_size.value_or(0)));
  }
  const std::int64_t needed = (2 * std::int64_t{command.ranks}) + core::spare_descriptors;
  if (const std::int64_t limit = os::raise_descriptor_limit(); limit < needed) {
    throw Error(
        fmt::format("{} workers need an open-file limit of {}, and it cannot be raised beyond "
                    "{}; raise the hard limit (ulimit -Hn)",
                    command.ranks, needed, limit));
  }
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  // If that is inherited as ignored, children are reaped before their exit codes can be read.
  static_cast<void>(std::signal(SIGCHLD, SIG_DFL));
  return Launch(command, options.dir).run();
}

}  // namespace gatherd::cli
