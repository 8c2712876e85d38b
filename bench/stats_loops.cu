// The inner loops of `stats`, each as a kernel of its own, for instructions.py to count.
#include "tensor/cuda/dense_reading.h"

namespace gatherd::tensor::gpu {

#define GATHERD_LOOPS(name, T)                                                                 \
  extern "C" __global__ void name(const Task task, const Tile tile, State* out) {              \
    out[threadIdx.x] = read_dense(Spread<float>{}, DenseShare<T>(task, tile, threadIdx.x));    \
  }                                                                                            \
  extern "C" __global__ void name##_with_where(const Task task, const Tile tile, State* out) { \
    out[threadIdx.x] = read_masked(Spread<float>{}, DenseShare<T>(task, tile, threadIdx.x),    \
                                   task.base[where_operand]);                                  \
  }

GATHERD_LOOPS(float32, float)
GATHERD_LOOPS(float16, core::Half)
GATHERD_LOOPS(bfloat16, core::BrainHalf)

}  // namespace gatherd::tensor::gpu
