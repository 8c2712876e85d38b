#pragma once

#include "core/chief/diagnosis/evidence.h"

namespace gatherd::core {

/// Why a job has failed or halted, the root cause first. Empty if the evidence names no rank yet.
Findings find_causes(const Evidence& evidence);

/// The part of that which needs no word from the ranks that are left.
Findings find_evident_causes(const Evidence& evidence);

}  // namespace gatherd::core
