#pragma once

#include <atomic>
#include <memory>

#include "os/process.h"

namespace gatherd::os {

/// This process's one `T`: never destroyed, and new in a forked child. It takes no lock, which a
/// fork could leave locked.
template <class T>
T& per_process() {
  struct Instance {
    std::uint64_t generation = fork_generation();
    T value;
  };
  static std::atomic<Instance*> current = nullptr;
  Instance* known = current.load();
  if (known != nullptr && known->generation == fork_generation()) return known->value;
  auto fresh = std::make_unique<Instance>();
  return current.compare_exchange_strong(known, fresh.get()) ? fresh.release()->value
                                                             : known->value;
}

}  // namespace gatherd::os
