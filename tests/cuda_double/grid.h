#pragma once

#include "tensor/cuda/task.h"

namespace gatherd::test {

/// Runs a kernel's own code on the host, block by block. `entry` comes from `entry_point`.
void run_on_simulated_grid(const void* entry, unsigned blocks, const tensor::gpu::Launch& launch);

}  // namespace gatherd::test
