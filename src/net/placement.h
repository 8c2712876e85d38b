#pragma once

#include <optional>
#include <string>

#include "gatherd/connect_options.h"

namespace gatherd::net {

/// A process's place in its job.
struct Placement {
  Rank rank = 0;
  std::int32_t world_size = 1;
  /// Where rank and size came from, for the chief's log.
  std::string source{};
  /// Keeps two launches apart. Empty if the launcher offers nothing unique.
  std::string job{};
};

/// From the options, else `GATHERD_RANK` and `GATHERD_WORLD_SIZE`, else `framework`, else the
/// innermost launcher. Throws `InvalidArgument` for signs of a job that do not add up.
Placement find_placement(const ConnectOptions& options, const std::optional<Placement>& framework);

/// A directory under gatherd-runs/ that is new, and on which a launch's ranks on one host agree.
std::string default_run_directory(const Placement& placement);

/// Such as "gatherd-runs/20261225-141500-4411".
std::string timestamped_run_directory();

/// The `source` of a process that is a job by itself.
inline constexpr const char* no_launcher = "the default, with no launcher";

inline constexpr const char* runs_root = "gatherd-runs";

}  // namespace gatherd::net
