#pragma once

#include "chief/options.h"
#include "launch/service.h"

namespace gatherd::chief {

/// Serves a run directory until told to stop or, with `exit_when_done`, until its job has ended.
void serve(const Options& options, const launch::Hooks& hooks);

}  // namespace gatherd::chief
