#pragma once

#include "worker/vitals/vitals_keeper.h"

/// The thread `gatherd-vitals`. There is one in a process, for as long as it has a rank. What
/// may block, such as a wait for the GIL or for a GPU's driver, it leaves to two more threads.
namespace gatherd::worker {

void begin_sampling(const std::shared_ptr<VitalsKeeper>& keeper);
void end_sampling(const VitalsKeeper& keeper);
/// A keeper has a question.
void wake_sampler();

}  // namespace gatherd::worker
