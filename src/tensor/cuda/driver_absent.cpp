// Stands in for driver_cuda.cpp in a build without the CUDA Toolkit.
#include "tensor/cuda/driver.h"

namespace gatherd::tensor::gpu {
namespace {

constexpr const char* reason = "gatherd was built without the CUDA Toolkit";

}  // namespace

std::unique_ptr<Driver> open_cuda_driver(int /*device*/) { throw Unavailable(reason); }

int device_holding(const void* /*address*/) { throw Unavailable(reason); }

}  // namespace gatherd::tensor::gpu
