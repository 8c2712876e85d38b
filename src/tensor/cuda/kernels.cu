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

// Three blocks per multiprocessor leave 80 registers per thread; with 64 the kernels spill. From
// sm_120 on they need a few more.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 1200
constexpr int resident_blocks = 2;
#else
constexpr int resident_blocks = 3;
#endif

template <Kernel kernel>
__global__ void __launch_bounds__(block_threads, resident_blocks)
    gatherd_kernel(const Launch launch) {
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
