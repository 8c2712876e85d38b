#include "daemon/exec/foreground.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <map>

#include "core/clock.h"
#include "daemon/commands.h"
#include "daemon/exits.h"

namespace gatherd::cli {
namespace {

using namespace std::chrono_literals;

sigset_t blocked_signals() {
  sigset_t mask;
  pthread_sigmask(SIG_SETMASK, nullptr, &mask);
  return mask;
}

bool asks_to_end(int signal) {
  return signal == SIGINT || signal == SIGTERM || signal == SIGHUP || signal == SIGQUIT;
}

bool is_readable(int descriptor, std::chrono::milliseconds timeout) {
  pollfd source{descriptor, POLLIN, 0};
  return poll(&source, 1, static_cast<int>(timeout.count())) > 0;
}

/// A terminal, `timeout` and a batch system signal all processes of a group or a job, and passing
/// that on would be a second Ctrl-C, which cuts a checkpoint short. The kernel does not say whom
/// else a signal went to. So an idle child stands beside the command and tells which it gets.
class Witness {
 public:
  explicit Witness(const SignalQueue& signals) {
    os::Pipe pipe = os::Pipe::open();
    const pid_t parent = getpid();
    pid_ = fork();
    if (pid_ == 0) stand_by(signals, parent, pipe.write_end);
    told_ = std::move(pipe.read_end);
  }
  Witness(const Witness&) = delete;
  Witness& operator=(const Witness&) = delete;
  ~Witness() {
    // If it has been reaped, its pid may be another's by now.
    const bool runs = pid_ > 0 && waitpid(pid_, nullptr, WNOHANG) == 0;
    if (runs && kill(pid_, SIGKILL) == 0) waitpid(pid_, nullptr, 0);
  }

  /// Waits a moment, since a batch system signals one process after another.
  bool has_also_got(int signal) {
    for (const auto limit = os::now() + moment; !heard_at_.contains(signal);) {
      if (!hear(std::chrono::ceil<std::chrono::milliseconds>(limit - os::now()))) return false;
    }
    const core::Time when = heard_at_.extract(signal).mapped();
    return os::now() - when < 2 * moment || has_also_got(signal);
  }

  /// False if it has got nothing by then.
  bool hear(std::chrono::milliseconds timeout) {
    char signal = 0;
    if (!told_ || !is_readable(told_.get(), std::max(timeout, 0ms))) return false;
    if (read(told_.get(), &signal, 1) != 1) told_ = {};
    heard_at_[signal] = os::now();
    return true;
  }

  [[nodiscard]] int descriptor() const { return told_.get(); }

 private:
  static constexpr std::chrono::milliseconds moment = 200ms;

  [[noreturn]] static void stand_by(const SignalQueue& signals, pid_t parent,
                                    const os::Descriptor& pipe) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(0);
    // Under its parent's name, it would get a `pkill gatherd` too, which the command does not.
    prctl(PR_SET_NAME, "signal-witness");
    std::size_t length = 0;
    for (const std::string& argument : os::arguments_of(getpid())) length += argument.size() + 1;
    std::memset(program_invocation_name, 0, length);
    for (;;) {
      is_readable(signals.descriptor(), -1ms);
      while (const auto signal = signals.take())
        os::write_fully(pipe.get(), std::string(1, static_cast<char>(*signal)));
    }
  }

  pid_t pid_ = 0;
  os::Descriptor told_;
  std::map<int, core::Time> heard_at_;
};

}  // namespace

// Those of job control are left out: they go to the whole group, and must stop this process too.
Foreground::Foreground()
    : inherited_mask_(blocked_signals()),
      inherited_on_child_(std::signal(SIGCHLD, SIG_DFL)),
      signals_{SIGCHLD, SIGINT,  SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2,
               SIGALRM, SIGABRT, SIGXCPU, SIGPWR, SIGURG,  SIGWINCH} {}

int Foreground::run(std::vector<std::string> command, std::vector<std::string> environment) {
  Witness witness(signals_);
  const pid_t parent = getpid();
  child_ = fork();
  if (child_ < 0) os::throw_failure("fork", "");
  if (child_ == 0) become(command, environment, parent);
  for (;;) {
    std::array<pollfd, 2> sources = {
        {{signals_.descriptor(), POLLIN, 0}, {witness.descriptor(), POLLIN, 0}}};
    poll(sources.data(), sources.size(), -1);
    witness.hear(0ms);
    while (const auto signal = signals_.take()) {
      if (*signal == SIGCHLD) continue;
      was_stopped_ = was_stopped_ || asks_to_end(*signal);
      if (!witness.has_also_got(*signal) || getpgid(child_) != getpgrp()) kill(child_, *signal);
    }
    // As a container's first process, this one inherits orphans.
    int status = 0;
    for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (ended == child_) return status;
    }
  }
}

void Foreground::become(std::vector<std::string>& command, std::vector<std::string>& environment,
                        pid_t parent) const {
  // No process can pass a SIGKILL on.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  for (const int signal : {SIGPIPE, SIGXFSZ}) static_cast<void>(std::signal(signal, SIG_DFL));
  static_cast<void>(std::signal(SIGCHLD, inherited_on_child_));
  pthread_sigmask(SIG_SETMASK, &inherited_mask_, nullptr);
  execvpe(command[0].c_str(), os::exec_array(command).data(), os::exec_array(environment).data());
  const int code = errno == ENOENT ? 127 : 126;
  report("error", os::failure_text("run", command[0]));
  _exit(code);
}

bool Foreground::sleep(std::chrono::milliseconds duration) {
  is_readable(signals_.descriptor(), duration);
  bool goes_on = true;
  while (const auto signal = signals_.take()) goes_on = goes_on && !asks_to_end(*signal);
  return goes_on;
}

int Foreground::end_like(int status) {
  if (WIFSIGNALED(status)) {
    // A core of this process would replace the command's.
    prctl(PR_SET_DUMPABLE, 0);
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, WTERMSIG(status));
    static_cast<void>(std::signal(WTERMSIG(status), SIG_DFL));
    pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
    static_cast<void>(raise(WTERMSIG(status)));
  }
  return exit_code_of(status);
}

}  // namespace gatherd::cli
