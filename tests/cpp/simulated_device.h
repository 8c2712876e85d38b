#pragma once

#include <mutex>
#include <set>
#include <vector>

#include "tensor/cuda/devices.h"

namespace gatherd::test {

/// Runs the kernels' own code on the host, block by block, and only when told to: like a GPU, it
/// reads a tensor some time after the call. "Device memory" is host memory.
class SimulatedDevice final : public tensor::gpu::Driver {
 public:
  /// It stays `cuda(index)` until another takes its place.
  static SimulatedDevice& install(
      int index = 0, const tensor::gpu::Capacity& capacity = tensor::gpu::default_capacity);

  explicit SimulatedDevice(const tensor::gpu::Capacity& capacity);

  /// Until `resume`, work on the stream only queues up.
  void stall(void* stream);
  void resume(void* stream);
  [[nodiscard]] std::size_t launches();

  char* host_memory() override { return host_.get(); }
  char* device_memory() override { return device_.get(); }
  void enqueue(void* stream, std::span<const tensor::gpu::KernelCall> kernels,
               const tensor::gpu::Launch& launch, std::size_t slot) override;
  bool has_finished(std::size_t slot) override;

  /// Work on this stream is refused, as during a graph capture.
  static inline char capturing_stream = 0;

 private:
  struct Queued {
    void* stream;
    std::array<tensor::gpu::KernelCall, 3> kernels;
    tensor::gpu::Launch launch;
    std::size_t slot;
  };

  void run(const Queued& work);

  std::unique_ptr<char[]> host_;
  std::unique_ptr<char[]> device_;
  std::mutex mutex_;
  std::set<void*> stalled_;
  std::vector<Queued> queued_;
  std::vector<bool> finished_;
  std::size_t launches_ = 0;
};

}  // namespace gatherd::test
