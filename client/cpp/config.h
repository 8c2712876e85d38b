#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "gatherd/value.h"

namespace gatherd::client {

struct LeftOut {
  std::size_t count = 0;
  /// The first of those keys.
  std::string first{};
};

/// Adds `additions` to `config`, replacing keys that it has. Credentials are redacted, and what
/// JSON cannot hold becomes its text. The keys in `too_large` are left out, and then the largest
/// values until the whole is within the limit.
LeftOut merge_config(Dict& config, const Dict& additions,
                     const std::vector<std::string_view>& too_large);

}  // namespace gatherd::client
