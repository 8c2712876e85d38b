#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "chief/chief.h"
#include "daemon/commands.h"
#include "daemon/signals.h"

namespace gatherd::cli {
namespace {

/// A chief that holds a launcher's pipes or a trainer's sockets open keeps them from ending.
void close_inherited_descriptors() {
  std::vector<int> inherited;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    inherited.push_back(std::stoi(entry.path().filename()));
  }
  for (const int descriptor : inherited) {
    if (descriptor > STDERR_FILENO) close(descriptor);
  }
}

/// A batch system sends SIGTERM to every process of a job, and the ranks may still need their chief
/// to agree on a last checkpoint.
int serve_until_signal(const chief::Options& options, chief::Hooks hooks, bool outlasts_ranks) {
  const SignalQueue signals({SIGINT, SIGTERM, SIGHUP});
  std::optional<int> signal;
  hooks.reason_to_stop = [&](bool has_ranks) {
    if (const auto next = signals.take()) signal = next;
    const bool goes_on = !signal || (signal == SIGTERM && outlasts_ranks && has_ranks);
    return goes_on ? "" : "got " + os::signal_name(signal.value_or(0));
  };
  chief::serve(options, hooks);
  return 0;
}

/// Serves in a child, and returns in the parent as soon as that is ready or has failed.
int serve_detached(const chief::Options& options) {
  close_inherited_descriptors();
  os::Pipe ready = os::Pipe::open();
  const pid_t child = fork();
  if (child < 0) os::throw_failure("fork", "");
  if (child > 0) {
    ready.write_end = {};
    char byte = 0;
    if (read(ready.read_end.get(), &byte, 1) == 1) return 0;
    int status = 0;
    waitpid(child, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
  }
  // Batch systems send these to every process of a job, to announce a preemption.
  for (const int signal : {SIGUSR1, SIGUSR2}) static_cast<void>(std::signal(signal, SIG_IGN));
  const auto let_go = [&] {
    dup2(os::open_file("/dev/null", O_WRONLY).get(), STDERR_FILENO);
    os::write_fully(ready.write_end.get(), "!");
  };
  try {
    return serve_until_signal(options, {.log_to_terminal = false, .on_ready = let_go}, true);
  } catch (const chief::DirectoryInUse&) {
    return 0;
  }
}

}  // namespace

int execute(const ChiefCommand& command) {
  chief::Options options = chief::load_options(command.flags);
  for (const std::string& warning : chief::misspelt_variables()) report("warning", warning);
  if (!options.bind && !command.default_bind.empty())
    options.bind = transport::Address::parse(command.default_bind);
  options.settings.exit_when_done = command.exit_when_done || command.detach;
  return command.detach ? serve_detached(options)
                        : serve_until_signal(options, {}, command.outlast_ranks);
}

}  // namespace gatherd::cli
