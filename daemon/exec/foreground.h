#pragma once

#include <sys/types.h>

#include <csignal>
#include <string>
#include <vector>

#include "daemon/signals.h"

namespace gatherd::cli {

/// Runs a command as if this process were not there: it has the same input, output, terminal and
/// process group, and gets each signal once.
class Foreground {
 public:
  /// From here on, signals wait to be passed on.
  Foreground();

  /// Returns the status that `waitpid` gives. If the command cannot be run, that is a shell's.
  int run(std::vector<std::string> command, std::vector<std::string> environment);
  [[nodiscard]] pid_t pid() const { return child_; }
  /// Whether this process has got a signal that asks it to end.
  [[nodiscard]] bool was_stopped() const { return was_stopped_; }

  /// For after the command has ended. False if such a signal has cut the sleep short.
  bool sleep(std::chrono::milliseconds duration);

  /// Dies of the signal that the command died of, or else returns its exit code.
  static int end_like(int status);

 private:
  [[noreturn]] void become(std::vector<std::string>& command, std::vector<std::string>& environment,
                           pid_t parent) const;

  sigset_t inherited_mask_;
  sighandler_t inherited_on_child_;
  SignalQueue signals_;
  pid_t child_ = 0;
  bool was_stopped_ = false;
};

}  // namespace gatherd::cli
