#pragma once

#include "tensor/cuda/devices.h"
#include "tests/cpp/catch.h"
#include "tests/cuda_double/control.h"

namespace gatherd::test {

/// A fresh double of the CUDA runtime. Whatever the shim does wrong on it fails the test.
class Gpu {
 public:
  explicit Gpu(int device = 0,
               const tensor::gpu::Capacity& capacity = tensor::gpu::default_capacity) {
    gpu_start_over(device);
    tensor::gpu::close_device(device, capacity);
  }
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu() {  // NOLINT(bugprone-exception-escape): a check only reports.
    INFO(gpu_violations());
    CHECK(std::string(gpu_violations()).empty());
    gpu_start_over(0);
  }
};

TensorView on_device(const auto& values, void* stream = nullptr, int device = 0) {
  TensorView view = view_of(values);
  view.device = cuda(device);
  view.stream = stream;
  return view;
}

/// Queues a kernel that writes `value` to every element.
template <class Values>
void fill_on(void* stream, Values& values, typename Values::value_type value) {
  const std::vector filled(values.size(), value);
  gpu_write(stream, values.data(), filled.data(), filled.size() * sizeof(value));
}

}  // namespace gatherd::test
