#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "tensor/cuda/device_call.h"
#include "tensor/cuda/slot_ring.h"

namespace gatherd::tensor::gpu {

/// Called again and again during a wait, with no lock held. It ends the wait by throwing.
using KeepWaiting = std::function<void()>;

/// The calls in flight on one device. A thread of its own polls their events, so that nothing else
/// ever waits for the device. Thread-safe.
class DeviceQueue {
 public:
  DeviceQueue(std::unique_ptr<Driver> driver, const Capacity& capacity);
  DeviceQueue(const DeviceQueue&) = delete;
  DeviceQueue& operator=(const DeviceQueue&) = delete;
  ~DeviceQueue() { stop(); }

  /// A call that nobody holds any more is used again.
  std::shared_ptr<DeviceCall> new_call(int device, void* stream);

  /// Queues the call's kernels. With no slot free it waits if `keep_waiting` is set, and
  /// otherwise throws `TooLarge`.
  void submit(const std::shared_ptr<DeviceCall>& call, const KeepWaiting& keep_waiting);

  void wait(const DeviceCall& call, const KeepWaiting& keep_waiting);

  /// Completes the calls that have finished. False if none was in flight.
  bool poll();

  void stop();

 private:
  struct InFlight {
    /// Null until the kernels are queued, and again once it is complete.
    std::shared_ptr<DeviceCall> call;
    const char* host = nullptr;
  };

  SlotRing::Slot take_slot(const Plan& plan, const KeepWaiting& keep_waiting);
  bool try_to_complete(std::size_t slot, const InFlight& flight);
  void run();

  std::unique_ptr<Driver> driver_;
  Capacity capacity_;
  std::mutex mutex_;
  std::condition_variable wake_;
  SlotRing ring_;
  std::vector<InFlight> in_flight_;
  std::vector<std::shared_ptr<DeviceCall>> pool_;
  std::size_t pool_cursor_ = 0;
  bool stopping_ = false;
  /// Held for a whole poll, and never together with a launch.
  std::mutex polling_;
  std::vector<std::pair<std::size_t, InFlight>> polled_;
  std::vector<void*> busy_streams_;
  std::thread thread_;
};

}  // namespace gatherd::tensor::gpu
