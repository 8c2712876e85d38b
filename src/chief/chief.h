#pragma once

#include <functional>

#include "chief/options.h"

namespace gatherd::chief {

/// Another chief holds the run directory.
struct DirectoryInUse : Error {
  using Error::Error;
};

struct Hooks {
  bool log_to_terminal = true;
  /// Called once workers can connect.
  std::function<void()> on_ready = [] {};
  /// Polled, and told whether any rank is connected. Returns why the chief must stop, or nothing.
  std::function<std::string(bool)> reason_to_stop = [](bool /*has_ranks*/) {
    return std::string();
  };
};

/// Serves a run directory until told to stop or, with `exit_when_done`, until its job has ended.
void serve(const Options& options, const Hooks& hooks);

}  // namespace gatherd::chief
