#pragma once

#include <string>
#include <vector>

#include "proto/vitals.h"

namespace gatherd::os {

/// In bytes, or 0 if /proc does not show it.
std::uint64_t resident_memory();

/// Reads how full the host is, and the cgroups that limit this process. Cached files count as free.
class MemoryGauge {
 public:
  /// /proc and /sys are looked for under `root`.
  explicit MemoryGauge(std::string root = {});

  /// Leaves `resident` at 0, and `limit` too if nothing can be read.
  [[nodiscard]] proto::Memory read() const;

 private:
  struct Cgroup {
    std::string dir;
    bool is_version_2;
    std::uint64_t limit;
  };

  std::string root_;
  std::vector<Cgroup> limited_;
};

}  // namespace gatherd::os
