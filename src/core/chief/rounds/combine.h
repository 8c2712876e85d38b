#pragma once

#include "core/chief/shared/gathered_round.h"

namespace gatherd::core {

/// Folds the numbers of `reduce` and `allreduce`, and routes the bytes of every other call.
Outcome combine(const GatheredRound& round);

}  // namespace gatherd::core
