#pragma once

#include <string>

#include "gatherd/value.h"

namespace gatherd::record {

/// What `gatherd time --json` prints. Throws `Error` if no rank of the run has taken samples.
Dict time_account(const std::string& dir);

}  // namespace gatherd::record
