#include "tensor/cuda/block_work.h"
#include "tensor/cuda/kernels.h"

namespace gatherd::tensor::gpu {
namespace {

struct DeviceBlock {
  __device__ unsigned index() const { return blockIdx.x; }

  __device__ SharedMemory& shared() const {
    // Raw bytes, because a __shared__ variable cannot have member initialisers.
    __shared__ __align__(16) char bytes[sizeof(SharedMemory)];
    return *reinterpret_cast<SharedMemory*>(bytes);
  }

  template <class Function>
  __device__ __forceinline__ void each_thread(Function function) const {
    function(threadIdx.x);
    __syncthreads();
  }
};

__global__ void __launch_bounds__(block_threads) copy_table_kernel(const Launch launch) {
  DeviceBlock block;
  copy_table(block, launch);
}

// Three blocks per multiprocessor leave 80 registers per thread; with 64 the kernel spills.
__global__ void __launch_bounds__(block_threads, 3) reduce_tiles_kernel(const Launch launch) {
  DeviceBlock block;
  reduce_tiles(block, launch);
}

__global__ void __launch_bounds__(block_threads) fold_outputs_kernel(const Launch launch) {
  DeviceBlock block;
  fold_outputs(block, launch);
}

}  // namespace

const void* entry_point(Kernel kernel) {
  if (kernel == Kernel::copy_table) return reinterpret_cast<const void*>(copy_table_kernel);
  if (kernel == Kernel::reduce_tiles) return reinterpret_cast<const void*>(reduce_tiles_kernel);
  return reinterpret_cast<const void*>(fold_outputs_kernel);
}

}  // namespace gatherd::tensor::gpu
