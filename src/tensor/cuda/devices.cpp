#include "tensor/cuda/devices.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "os/process.h"

namespace gatherd::tensor::gpu {
namespace {

constexpr int most_devices = 64;

struct Opening {
  Capacity capacity = default_capacity;
  /// Kept from a try that ran out of memory.
  std::shared_ptr<Driver> driver{};
  std::string problem{};
  core::Time next_try{};
};

/// Never destroyed, since other threads may use it while the process exits.
struct Registry {
  std::mutex mutex;
  std::array<std::atomic<DeviceQueue*>, most_devices> queues{};
  std::array<Opening, most_devices> openings;
  std::uint64_t generation = os::fork_generation();

  [[nodiscard]] bool forked() const { return generation != os::fork_generation(); }

  static Registry& get() {
    static Registry& registry = *new Registry;
    return registry;
  }
};

/// Collects what is still in flight while the CUDA runtime, which exits next, is there to ask.
void drain_at_exit(int status, void* /*argument*/) {
  using namespace std::chrono_literals;
  Registry& registry = Registry::get();
  if (registry.forked()) return;
  // A process that fails may have a GPU that never finishes, and the others must hear of it soon.
  const auto deadline = std::chrono::steady_clock::now() + (status == 0 ? 30s : 1s);
  for (auto& slot : registry.queues) {
    DeviceQueue* queue = slot.load();
    if (queue == nullptr) continue;
    queue->stop();
    while (queue->poll() && std::chrono::steady_clock::now() < deadline)
      std::this_thread::sleep_for(1ms);
    queue->give_up("the GPU had not finished when its process exited");
  }
}

std::size_t checked(int device) {
  if (device < 0 || device >= most_devices) {
    throw Unavailable(fmt::format("there is no CUDA device {}", device));
  }
  return static_cast<std::size_t>(device);
}

}  // namespace

DeviceQueue& queue_for(int device) {
  Registry& registry = Registry::get();
  const std::size_t index = checked(device);
  if (registry.forked()) throw Unavailable("CUDA cannot be used in a forked child");
  if (DeviceQueue* queue = registry.queues[index].load()) return *queue;
  const std::lock_guard lock(registry.mutex);
  if (DeviceQueue* queue = registry.queues[index].load()) return *queue;
  Opening& opening = registry.openings[index];
  if (os::now() < opening.next_try) throw Unavailable(opening.problem);
  try {
    if (!opening.driver) opening.driver = open_cuda_driver(device);
    auto* queue = new DeviceQueue(device, opening.driver, opening.capacity);
    registry.queues[index] = queue;
    static_cast<void>(on_exit(drain_at_exit, nullptr));
    return *queue;
  } catch (const Unavailable& error) {
    const bool may_pass = dynamic_cast<const OutOfMemory*>(&error) != nullptr;
    opening.problem = error.what();
    opening.next_try = may_pass ? os::now() + std::chrono::seconds(1) : core::Time::max();
    throw;
  }
}

void close_device(int device, const Capacity& next_capacity) {
  Registry& registry = Registry::get();
  const std::lock_guard lock(registry.mutex);
  delete registry.queues[checked(device)].exchange(nullptr);
  registry.openings[checked(device)] = {next_capacity};
}

void pack_from_device(const TensorView& view, char* out, const KeepWaiting& keep_waiting) {
  constexpr std::size_t piece_bytes = std::size_t{8} << 20U;
  DeviceQueue& queue = queue_for(view.device.index);
  const auto piece = static_cast<std::int64_t>(piece_bytes / size_of(view.dtype));
  const std::int64_t count = view.shape.element_count().value_or(0);
  for (std::int64_t first = 0; first < count; first += piece) {
    const auto call = queue.new_call(view.stream);
    call->add_copy(view, first, std::min(piece, count - first));
    queue.submit(call, keep_waiting);
    queue.wait(*call, keep_waiting);
    if (!call->failure().empty()) throw Error(call->failure());
    out = std::ranges::copy(call->values(), out).out;
  }
}

}  // namespace gatherd::tensor::gpu
