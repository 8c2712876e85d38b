#pragma once

#include "launch/service.h"

/// How the process of a chief or a relay runs. Both functions return its exit code.
namespace gatherd::cli {

using Service = std::function<void(const launch::Hooks&)>;

/// A batch system sends SIGTERM to every process of a job, and the ranks may still need their chief
/// to agree on a last checkpoint. So one that `outlasts_ranks` first waits for them.
int serve_until_signal(const Service& service, launch::Hooks hooks, bool outlasts_ranks);

/// Serves in a child, and returns in the parent as soon as that is ready or has failed.
int serve_detached(const Service& service);

}  // namespace gatherd::cli
