#pragma once

#include "tensor/cuda/task.h"

namespace gatherd::tensor::gpu {

/// The address by which the CUDA runtime knows the kernel. Each takes one `Launch`.
const void* entry_point(Kernel kernel);

}  // namespace gatherd::tensor::gpu
