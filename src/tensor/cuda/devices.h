#pragma once

#include "tensor/cuda/device_queue.h"

/// The process's devices. Nothing touches CUDA before the first call here.
namespace gatherd::tensor::gpu {

inline constexpr Capacity default_capacity{
    .slots = 1024, .host_bytes = std::size_t{32} << 20U, .device_bytes = std::size_t{32} << 20U};

/// Opens the device on first use. Throws `Unavailable`, also in a child forked after that. If it
/// was out of memory, it tries again a second later.
DeviceQueue& queue_for(int device);

/// Forgets a device, so that its next use opens it with that capacity. Nothing may be using it.
void close_device(int device, const Capacity& next_capacity = default_capacity);

/// Writes the elements of a valid device tensor to `out` in row-major order, and waits for that.
void pack_from_device(const TensorView& view, char* out, const KeepWaiting& keep_waiting);

}  // namespace gatherd::tensor::gpu
