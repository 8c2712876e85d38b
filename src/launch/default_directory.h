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
  /// Links of which rank 0 has pointed one at the directory, or soon will. `path` is then empty.
  std::vector<std::string> links{};
  /// A link by which the next start of an elastic agent's ranks finds the run. May be empty.
  std::string agents_link{};
};

/// Throws `InvalidArgument` if the ranks have nothing to agree by.
DefaultDirectory default_run_directory(const Placement& placement, bool spans_hosts);

/// Does nothing if it cannot, which costs only that a resize begins a new run.
void remember_run(const std::string& agents_link, const std::string& dir);

}  // namespace gatherd::launch
