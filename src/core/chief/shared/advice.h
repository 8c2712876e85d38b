#pragma once

#include "core/chief/shared/finding.h"

namespace gatherd::core {

/// One sentence on what to do next, from the finding's kind, cause and certainty.
std::string advice_on(const Finding& finding);

}  // namespace gatherd::core
