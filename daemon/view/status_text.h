#pragma once

#include "daemon/view/terminal.h"
#include "gatherd/value.h"

namespace gatherd::cli {

/// The diagnosis, then the run, its ranks, and their stacks if the status has them.
std::string status_text(const Value& status, const Terminal& terminal);

}  // namespace gatherd::cli
