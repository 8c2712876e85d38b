#pragma once

#include "core/chief/diagnosis/wait_graph.h"

namespace gatherd::core {

/// Of ranks that wait for each other in a ring: those that have left a collective out.
///
/// Ranks that run the same program enter their groups' collectives in the same order, though each
/// has its own group along an axis of a mesh. So no rank is ahead of another on one axis and behind
/// it on a second, and ranks that wait in the same collective have come equally far on all. This
/// returns the ranks that break those rules, if without them none does.
Ranks ranks_that_skipped(const Roster& roster, const WaitGraph& graph);

}  // namespace gatherd::core
