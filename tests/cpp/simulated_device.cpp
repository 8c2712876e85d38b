#include "tests/cpp/simulated_device.h"

#include <algorithm>
#include <cstring>

#include "tensor/cuda/block_work.h"

namespace gatherd::test {
namespace {

using namespace tensor::gpu;

/// Threads run backwards in odd blocks, so code that relies on their order gives wrong results.
class HostBlock {
 public:
  explicit HostBlock(unsigned index) : index_(index) {
    std::memset(static_cast<void*>(&shared_), 0xA5, sizeof(shared_));
  }

  [[nodiscard]] unsigned index() const { return index_; }
  SharedMemory& shared() { return shared_; }

  template <class Function>
  void each_thread(Function function) const {
    for (unsigned i = 0; i < block_threads; ++i)
      function(index_ % 2 == 0 ? i : block_threads - 1 - i);
  }

 private:
  unsigned index_;
  SharedMemory shared_;
};

}  // namespace

SimulatedDevice& SimulatedDevice::install(int index, const Capacity& capacity) {
  auto device = std::make_unique<SimulatedDevice>(capacity);
  SimulatedDevice& installed = *device;
  install_driver(index, std::move(device), capacity);
  return installed;
}

SimulatedDevice::SimulatedDevice(const Capacity& capacity)
    : host_(std::make_unique_for_overwrite<char[]>(capacity.host_bytes)),
      device_(std::make_unique_for_overwrite<char[]>(capacity.device_bytes)),
      finished_(capacity.slots) {}

void SimulatedDevice::stall(void* stream) {
  const std::lock_guard lock(mutex_);
  stalled_.insert(stream);
}

void SimulatedDevice::resume(void* stream) {
  const std::lock_guard lock(mutex_);
  stalled_.erase(stream);
  for (const Queued& work : queued_) {
    if (work.stream == stream) run(work);
  }
  std::erase_if(queued_, [&](const Queued& work) { return work.stream == stream; });
}

std::size_t SimulatedDevice::launches() {
  const std::lock_guard lock(mutex_);
  return launches_;
}

void SimulatedDevice::enqueue(void* stream, std::span<const KernelCall> kernels,
                              const Launch& launch, std::size_t slot) {
  if (stream == &capturing_stream) throw InvalidData("a CUDA graph is being captured");
  const std::lock_guard lock(mutex_);
  Queued work{stream, {}, launch, slot};
  std::ranges::copy(kernels, work.kernels.begin());
  launches_ += kernels.size();
  finished_.at(slot) = false;
  if (stalled_.contains(stream)) {
    queued_.push_back(work);
  } else {
    run(work);
  }
}

bool SimulatedDevice::has_finished(std::size_t slot) {
  const std::lock_guard lock(mutex_);
  return finished_.at(slot);
}

void SimulatedDevice::run(const Queued& work) {
  for (const auto& [kernel, blocks] : work.kernels) {
    for (unsigned index = blocks; index-- > 0;) {
      HostBlock block(index);
      if (kernel == Kernel::copy_table) copy_table(block, work.launch);
      if (kernel == Kernel::reduce_tiles) reduce_tiles(block, work.launch);
      if (kernel == Kernel::fold_outputs) fold_outputs(block, work.launch);
    }
  }
  finished_.at(work.slot) = true;
}

}  // namespace gatherd::test
