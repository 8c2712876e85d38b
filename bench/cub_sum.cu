// The peer of tensors.py: CUB's sum on the default stream, accumulated in float32.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <thrust/iterator/transform_iterator.h>

#include <cub/device/device_reduce.cuh>

namespace {

template <class Half>
struct ToFloat {
  __host__ __device__ float operator()(Half x) const { return static_cast<float>(x); }
};

template <class Half>
auto widened(const void* input) {
  return thrust::make_transform_iterator(static_cast<const Half*>(input), ToFloat<Half>{});
}

}  // namespace

/// `type` is 0 for float32, 1 for bfloat16 and 2 for float16.
extern "C" int cub_sum(const void* input, float* total, void* scratch, int scratch_bytes, int count,
                       int type) {
  auto bytes = static_cast<std::size_t>(scratch_bytes);
  const auto sum = [&](auto first) {
    return cub::DeviceReduce::Sum(scratch, bytes, first, total, count);
  };
  if (type == 0) return sum(static_cast<const float*>(input));
  return type == 1 ? sum(widened<__nv_bfloat16>(input)) : sum(widened<__half>(input));
}
