#pragma once

#include <cstdint>

#include "core/chief/effects.h"

namespace gatherd::test {

/// Faults of the product itself, as they would show at its edges, for testing the checks.
enum class Bug : std::uint8_t {
  nothing,
  restarted_chief_forgets_marks,
  chief_acks_before_all_have_come,
  chief_leaves_out_a_rank,
  chief_tells_one_rank_another_outcome,
  chief_never_says_farewell,
  chief_ignores_its_limit,
  disk_confirms_a_lost_row,
  worker_ignores_its_limit,
};

/// Changes what a sound chief would do next, after it has received `frame` from `peer`.
void plant_in_effects(Bug bug, const core::Peer& peer, const Bytes& frame, core::Effects& effects);
/// Changes what it sends to `rank`. Empty for nothing.
Bytes plant_in_frame(Bug bug, Rank rank, const Bytes& frame);

}  // namespace gatherd::test
