// The peer of tensors.py: CUB's sum on the default stream, accumulated in float32.
#include <cuda_bf16.h>
#include <thrust/iterator/transform_iterator.h>

#include <cub/device/device_reduce.cuh>

namespace {

struct ToFloat {
  __host__ __device__ float operator()(__nv_bfloat16 x) const { return __bfloat162float(x); }
};

}  // namespace

extern "C" int cub_sum(const void* input, float* total, void* scratch, int scratch_bytes, int count,
                       int is_bfloat16) {
  auto bytes = static_cast<std::size_t>(scratch_bytes);
  if (is_bfloat16 == 0) {
    return cub::DeviceReduce::Sum(scratch, bytes, static_cast<const float*>(input), total, count);
  }
  const auto widened =
      thrust::make_transform_iterator(static_cast<const __nv_bfloat16*>(input), ToFloat{});
  return cub::DeviceReduce::Sum(scratch, bytes, widened, total, count);
}
