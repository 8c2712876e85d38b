#pragma once

#include <string>

#include "launch/placement.h"

namespace gatherd::launch {

inline constexpr const char* runs_root = "gatherd-runs";

/// Such as "gatherd-runs/20261225-141500-4411".
std::string timestamped_run_directory();

/// Where the ranks of a launch that was given no directory meet.
struct DefaultDirectory {
  std::string path;
  /// The path is a link that rank 0 has pointed at a new directory, or soon will.
  bool is_link = false;
};

/// Throws `InvalidArgument` if the ranks have nothing to agree by.
DefaultDirectory default_run_directory(const Placement& placement, bool spans_hosts);

}  // namespace gatherd::launch
