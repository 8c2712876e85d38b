#pragma once

/// Marks the code that both nvcc and the host compiler build, the latter for the simulated grid.
#ifdef __CUDACC__
#define GATHERD_KERNEL_CODE __device__ __forceinline__
// A lambda that is called, and not inlined, needs a stack frame in slow local memory.
#define GATHERD_INLINE __attribute__((always_inline))
#define GATHERD_UNROLL _Pragma("unroll")
#define GATHERD_DO_NOT_UNROLL _Pragma("unroll 1")
#else
#define GATHERD_KERNEL_CODE inline
#define GATHERD_INLINE
#define GATHERD_UNROLL
#define GATHERD_DO_NOT_UNROLL
#endif
