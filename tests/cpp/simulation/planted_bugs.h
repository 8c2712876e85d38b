#pragma once

#include <cstdint>

#include "gatherd/bytes.h"
#include "gatherd/error.h"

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
  link_loses_calls_while_the_chief_is_away,
  server_takes_a_row_for_written_when_it_hands_it_over,
  journal_is_not_synced,
  journal_is_replaced_before_the_rows_are_synced,
};

// Each gives the frame that travels, which is empty for none.
Bytes plant_on_the_way_up(Bug bug, Rank rank, const Bytes& frame);
Bytes plant_as_answer(Bug bug, const Bytes& frame);
Bytes plant_on_the_way_down(Bug bug, Rank rank, const Bytes& frame);

}  // namespace gatherd::test
