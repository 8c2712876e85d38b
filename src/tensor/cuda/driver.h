#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "gatherd/error.h"
#include "tensor/cuda/task.h"

namespace gatherd::tensor::gpu {

/// The shim cannot run: no toolkit at build time, no driver, or an unsupported card.
struct Unavailable : Error {
  using Error::Error;
};

struct KernelCall {
  Kernel kernel;
  std::uint32_t blocks;
};

/// Everything that the shim asks of CUDA, for one device. None of it waits for the device, and all
/// of it may throw `Error`.
class Driver {
 public:
  Driver() = default;
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;
  virtual ~Driver() = default;

  /// Pinned, and at the same address for the host and the device.
  virtual char* host_memory() = 0;
  virtual char* device_memory() = 0;

  /// Queues the kernels and then the event of `slot`. Refuses a stream that is being captured.
  virtual void enqueue(void* stream, std::span<const KernelCall> kernels, const Launch& launch,
                       std::size_t slot) = 0;
  virtual bool has_finished(std::size_t slot) = 0;
};

struct Capacity {
  std::size_t slots;
  std::size_t host_bytes;
  std::size_t device_bytes;
};

/// Allocates all that the shim will ever use on this device. Throws `Unavailable`.
std::unique_ptr<Driver> open_cuda_driver(int device, const Capacity& capacity);

/// The index of the device that holds `address`. Throws `Unavailable` or `InvalidData`.
int device_holding(const void* address);

}  // namespace gatherd::tensor::gpu
