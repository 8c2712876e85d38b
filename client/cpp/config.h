#pragma once

#include <string>
#include <vector>

#include "gatherd/value.h"

namespace gatherd::client {

/// Adds `additions` to `config`, replacing keys that it has. What JSON cannot hold becomes its
/// text. If the whole is over the limit, the largest values are left out, and their keys returned.
std::vector<std::string> merge_config(Dict& config, const Dict& additions);

}  // namespace gatherd::client
