#include "chief/finding_command.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "base/secrets.h"
#include "base/text.h"
#include "core/wording.h"
#include "os/process.h"
#include "os/spawn.h"

namespace gatherd::chief {

using namespace std::chrono_literals;

FindingCommand::FindingCommand(std::string command, std::function<void(const std::string&)> warn)
    : command_(std::move(command)),
      warn_(std::move(warn)),
      thread_(os::start_thread("gatherd-finding", [this] { serve(); })) {}

FindingCommand::~FindingCommand() {
  {
    const std::lock_guard lock(mutex_);
    stop_by_ = os::now() + 5s;
  }
  changed_.notify_one();
  thread_.join();
}

void FindingCommand::run_for(const std::string& finding) {
  constexpr core::Duration cost = 60s;
  constexpr int burst = 10;
  const core::Time now = os::now();
  const bool was_storm = std::exchange(is_storm_, paid_until_ > now + ((burst - 1) * cost));
  if (is_storm_) {
    if (!was_storm) warn_("on_finding has run too often, and now runs at most once a minute");
    return;
  }
  paid_until_ = std::max(paid_until_, now) + cost;
  {
    const std::lock_guard lock(mutex_);
    queue_.push_back(finding);
  }
  changed_.notify_one();
}

bool FindingCommand::is_out_of_time() {
  const std::lock_guard lock(mutex_);
  return stop_by_ && os::now() >= *stop_by_;
}

void FindingCommand::serve() {
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return stop_by_ || !queue_.empty(); });
    if (queue_.empty()) return;
    const std::string finding = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    const std::string problem = is_out_of_time() ? "was not run, as the chief stops" : run(finding);
    if (!problem.empty()) warn_("the on_finding command " + problem);
  }
}

std::string FindingCommand::run(const std::string& finding) try {
  // A file and not a pipe, so that a command that does not read blocks nothing.
  const os::Descriptor input = os::temporary_file();
  os::write_fully(input.get(), finding + "\n");
  lseek(input.get(), 0, SEEK_SET);
  os::Pipe errors = os::Pipe::open();
  const pid_t pid = os::spawn({"/bin/sh", "-c", command_}, os::environment(),
                              {.input = input.get(), .errors = errors.write_end.get()}, "run");
  errors.write_end = {};

  std::string said;
  int status = 0;
  core::Stopwatch waited(os::now());
  while (waitpid(pid, &status, WNOHANG) == 0) {
    if (!os::read_what_is_there(errors.read_end, said, 10)) std::this_thread::sleep_for(10ms);
    if (const auto elapsed = waited.elapsed(os::now()); elapsed > 30s || is_out_of_time()) {
      kill(-pid, SIGKILL);
      waitpid(pid, nullptr, 0);
      return "was killed after " + core::duration_text(elapsed);
    }
  }
  if (status == 0) return {};
  os::read_what_is_there(errors.read_end, said, 0);
  const std::string words = redacted(trimmed(said));
  return fmt::format(
      "failed with code {}{}{}", WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
      words.empty() ? "" : ": ", printable(clip(words.substr(words.rfind('\n') + 1), 300)));
} catch (const Error& error) {
  return fmt::format("failed: {}", error.what());
}

void run_finding_command(const std::string& command, const std::vector<std::string>& findings) {
  if (command.empty() || findings.empty()) return;
  FindingCommand runner(command, [](const std::string& text) { os::warn(text); });
  for (const std::string& finding : findings) runner.run_for(finding);
}

}  // namespace gatherd::chief
