#include "tensor/cuda/kernel_bodies.h"
#include "tensor/cuda/kernels.h"

namespace gatherd::tensor::gpu {
namespace {

struct DeviceBlock {
  __device__ unsigned index() const { return blockIdx.x; }

  template <class Memory>
  __device__ Memory& shared() const {
    // Raw bytes, because a __shared__ variable cannot have member initialisers.
    __shared__ __align__(16) char bytes[sizeof(Memory)];
    return *reinterpret_cast<Memory*>(bytes);
  }

  template <class Function>
  __device__ __forceinline__ void each_thread(Function function) const {
    function(threadIdx.x);
    __syncthreads();
  }
};

// Three blocks per multiprocessor leave 80 registers per thread; with 64 the kernels spill.
template <Kernel kernel>
__global__ void __launch_bounds__(block_threads, 3) gatherd_kernel(const Launch launch) {
  DeviceBlock block;
  run_kernel<kernel>(block, launch);
}

}  // namespace

const void* entry_point(Kernel kernel) {
  return with_kernel(kernel, []<Kernel chosen>(std::integral_constant<Kernel, chosen>) {
    return reinterpret_cast<const void*>(gatherd_kernel<chosen>);
  });
}

}  // namespace gatherd::tensor::gpu
