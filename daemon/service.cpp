#include "daemon/service.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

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

/// It stays in the job's session, whose terminal must not be able to stop it.
void leave_terminal() {
  if (const os::Descriptor terminal(open("/dev/tty", O_RDWR | O_NOCTTY | O_CLOEXEC)); terminal)
    ioctl(terminal.get(), TIOCNOTTY);
}

}  // namespace

int serve_until_signal(const Service& service, launch::Hooks hooks, bool outlasts_ranks) {
  const SignalQueue signals({SIGINT, SIGTERM, SIGHUP});
  std::optional<int> signal;
  hooks.reason_to_stop = [&](bool has_ranks) {
    if (const auto next = signals.take()) signal = next;
    const bool goes_on = !signal || (signal == SIGTERM && outlasts_ranks && has_ranks);
    return goes_on ? "" : "got " + os::signal_name(signal.value_or(0));
  };
  service(hooks);
  return 0;
}

int serve_detached(const Service& service) {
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
  leave_terminal();
  // Batch systems send these to every process of a job, to announce a preemption.
  for (const int signal : {SIGUSR1, SIGUSR2}) static_cast<void>(std::signal(signal, SIG_IGN));
  const auto let_go = [&] {
    dup2(os::open_file("/dev/null", O_WRONLY).get(), STDERR_FILENO);
    os::write_fully(ready.write_end.get(), "!");
  };
  try {
    return serve_until_signal(service, {.log_to_terminal = false, .on_ready = let_go}, true);
  } catch (const launch::DirectoryInUse&) {
    return 0;
  }
}

}  // namespace gatherd::cli
