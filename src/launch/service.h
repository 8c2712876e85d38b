#pragma once

#include <functional>
#include <string>

#include "gatherd/error.h"
#include "os/file.h"

/// What a chief's and a relay's processes have in common.
namespace gatherd::launch {

/// Another process serves the directory.
struct DirectoryInUse : Error {
  using Error::Error;
};

struct Hooks {
  bool log_to_terminal = true;
  /// Called once workers can connect.
  std::function<void()> on_ready = [] {};
  /// Polled, and told whether any rank is connected. Returns why it must stop, or nothing.
  std::function<std::string(bool)> reason_to_stop = [](bool /*has_ranks*/) {
    return std::string();
  };
};

/// Takes the directory's lock, and removes what a dead holder has left. Throws `DirectoryInUse`.
os::Descriptor claim(const std::string& dir);

}  // namespace gatherd::launch
