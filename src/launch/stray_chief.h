#pragma once

#include <optional>
#include <string>

#include "launch/placement.h"

/// Finds out that rank 0 has gone to another directory than this rank, as when each puts its own
/// time into the name.
namespace gatherd::launch {

/// The argument by which a chief shows which launch has started it.
std::string launch_flag(const Placement& placement);

/// The directory, other than `dir`, of a chief on this host that has that flag and waits for this
/// rank. It may take a second.
std::optional<std::string> find_stray_chief(const std::string& flag, const Placement& placement,
                                            const std::string& dir);

}  // namespace gatherd::launch
