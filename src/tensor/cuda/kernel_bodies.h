#pragma once

#include "tensor/cuda/sketch_work.h"

/// From a `Kernel` to its body, for the device and the simulated grid.
namespace gatherd::tensor::gpu {

template <Kernel kernel, class Block>
GATHERD_KERNEL_CODE void run_kernel(Block& block, const Launch& launch) {
  if constexpr (kernel == Kernel::prepare) prepare(block, launch);
  if constexpr (kernel == Kernel::reduce_tiles) reduce_tiles(block, launch);
  if constexpr (kernel == Kernel::sketch_tiles) sketch_tiles(block, launch);
  if constexpr (kernel == Kernel::fold_outputs) fold_outputs(block, launch);
  if constexpr (kernel == Kernel::take_outputs) take_outputs(block, launch);
}

/// Calls `visit` with `kernel` as a constant.
template <std::size_t index = 0, class Visit>
auto with_kernel(Kernel kernel, Visit visit) {
  if constexpr (index + 1 < all_kernels.size()) {
    if (kernel != all_kernels[index]) return with_kernel<index + 1>(kernel, visit);
  }
  return visit(std::integral_constant<Kernel, all_kernels[index]>());
}

}  // namespace gatherd::tensor::gpu
