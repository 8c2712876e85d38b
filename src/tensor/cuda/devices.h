#pragma once

#include "tensor/cuda/device_queue.h"

/// The process's devices. Nothing touches CUDA before the first call here.
namespace gatherd::tensor::gpu {

inline constexpr Capacity default_capacity{
    .slots = 2048, .host_bytes = std::size_t{32} << 20U, .device_bytes = std::size_t{8} << 20U};

/// Opens the device on first use. Throws `Unavailable`, also in a child forked after that.
DeviceQueue& queue_for(int device);

/// Puts a driver of the caller's, such as a simulated one, in the place of CUDA for one device.
/// Nothing may be using that device.
void install_driver(int device, std::unique_ptr<Driver> driver, const Capacity& capacity);

/// Writes the elements of a valid device tensor to `out` in row-major order, and waits for that.
void pack_from_device(const TensorView& view, char* out, const KeepWaiting& keep_waiting);

}  // namespace gatherd::tensor::gpu
