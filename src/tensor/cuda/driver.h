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

/// It may be able to later.
struct OutOfMemory : Unavailable {
  using Unavailable::Unavailable;
};

/// Some kernels of a submission were queued before it failed, and will still run.
struct PartlyQueued : Error {
  using Error::Error;
};

struct KernelCall {
  Kernel kernel;
  std::uint32_t blocks;
};

using Event = void*;

struct Memory {
  /// Pinned, and at the same address for the host and the device.
  char* host = nullptr;
  char* device = nullptr;
};

/// What to queue on one stream, in the order of the fields. Null events are left out.
struct Submission {
  void* stream = nullptr;
  Event wait_for = nullptr;
  std::span<const KernelCall> kernels{};
  Launch launch{};
  std::array<Event, 2> record{};
  /// If set, the stream must be capturing, and its graph holds this until it is destroyed. The
  /// events then act at each replay. If not, a stream that is capturing is refused.
  std::shared_ptr<void> kept_by_graph{};
};

/// Everything that the shim asks of CUDA, for one device. Only `allocate` may wait for the device,
/// and all of it may throw `Error`. Nothing is ever freed, since that would wait. Thread-safe.
class Driver {
 public:
  Driver() = default;
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;
  virtual ~Driver() = default;

  /// Throws `OutOfMemory`.
  virtual Memory allocate(std::size_t host_bytes, std::size_t device_bytes) = 0;
  virtual Event make_event(bool timed) = 0;
  /// A stream that no other is ordered with.
  virtual void* own_stream() = 0;

  virtual bool is_capturing(void* stream) = 0;
  virtual void enqueue(const Submission& submission) = 0;
  virtual bool has_happened(Event event) = 0;
  /// Both are timed, and have happened.
  virtual double seconds_between(Event start, Event end) = 0;
};

/// CUDA has two handles for its legacy default stream.
inline void* canonical_stream(void* stream) {
  return reinterpret_cast<std::uintptr_t>(stream) == 1 ? nullptr : stream;
}

/// This handle is another stream on each thread.
inline bool is_per_thread(void* stream) { return reinterpret_cast<std::uintptr_t>(stream) == 2; }

/// Throws `Unavailable`.
std::unique_ptr<Driver> open_cuda_driver(int device);

/// The index of the device that holds `address`. Throws `Unavailable` or `InvalidData`.
int device_holding(const void* address);

}  // namespace gatherd::tensor::gpu
