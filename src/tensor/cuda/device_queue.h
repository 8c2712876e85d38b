#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "tensor/cuda/replayed_call.h"
#include "tensor/cuda/slot_ring.h"

namespace gatherd::tensor::gpu {

/// Called again and again during a wait, with no lock held. It ends the wait by throwing.
using KeepWaiting = std::function<void()>;

/// CUDA blocks a launch once about 1,000 are queued, the trainer's own included.
inline constexpr std::size_t most_launches = 256;
/// Calls that can wait leave the rest to `log`, which cannot.
inline constexpr std::size_t most_launches_of_waiting_calls = 192;

/// The calls in flight on one device. A thread of its own polls their events, so that nothing else
/// ever waits for the device. Thread-safe.
class DeviceQueue {
 public:
  /// Throws `OutOfMemory`.
  DeviceQueue(int device, std::shared_ptr<Driver> driver, const Capacity& capacity);
  DeviceQueue(const DeviceQueue&) = delete;
  DeviceQueue& operator=(const DeviceQueue&) = delete;
  ~DeviceQueue() { stop(); }

  /// A call that nobody holds any more is used again.
  std::shared_ptr<DeviceCall> new_call(void* stream, bool replayed = false);
  /// A call that takes what the replays of `source` that are queued at its `submit` add up to.
  std::shared_ptr<DeviceCall> new_call(std::shared_ptr<ReplayedCall> source);
  /// Marks the start on the stream. Submitting the call marks the end.
  std::shared_ptr<DeviceCall> start_timer(std::string_view name, void* stream);

  /// Queues the call's kernels. With no room it waits if `keep_waiting` is set, and otherwise
  /// throws `TooLarge`.
  void submit(const std::shared_ptr<DeviceCall>& call, const KeepWaiting& keep_waiting);

  bool is_capturing(void* stream) { return driver_->is_capturing(stream); }
  /// `submit` for a call that is replayed.
  std::shared_ptr<ReplayedCall> capture(const std::shared_ptr<DeviceCall>& call);

  void wait(const DeviceCall& call, const KeepWaiting& keep_waiting);

  /// Completes the calls that have finished. False if none was in flight.
  bool poll();

  void stop();
  /// Fails the calls in flight, so that nobody waits for them. Their slots stay taken.
  void give_up(const std::string& reason);

 private:
  /// A stream, and the thread for one whose handle alone does not tell.
  using StreamId = std::pair<void*, std::thread::id>;

  struct InFlight {
    /// Null until the kernels are queued, and again once it is complete.
    std::shared_ptr<DeviceCall> call;
    const char* host = nullptr;
    StreamId stream{};
    /// Slots of failed launches on its stream, which are free once this has run.
    std::vector<std::size_t> unfenced{};
  };

  void check_size(const Plan& plan) const;
  SlotRing::Slot take_slot(const Plan& plan, const KeepWaiting& keep_waiting);
  void enqueue(DeviceCall& call, const SlotRing::Slot& slot);
  bool try_to_fence(void* stream, std::size_t slot);
  void release(std::size_t slot);
  bool try_to_complete(std::size_t slot, const InFlight& flight);
  void run();

  int device_;
  std::shared_ptr<Driver> driver_;
  Capacity capacity_;
  Memory memory_;
  /// For each slot, made at its first use.
  std::vector<Event> events_;
  Lender<Interval> intervals_;
  Lender<ReplayedCall::Resources> graph_resources_;

  std::mutex mutex_;
  std::condition_variable wake_;
  SlotRing ring_;
  std::vector<InFlight> in_flight_;
  std::vector<std::size_t> launches_of_slot_;
  std::size_t launches_ = 0;
  /// Slots that kernels may still write to, with no event after them.
  std::vector<std::pair<StreamId, std::size_t>> unfenced_;
  std::vector<std::shared_ptr<DeviceCall>> pool_;
  std::size_t pool_cursor_ = 0;
  bool stopping_ = false;

  /// Held for a whole poll, and never together with a launch.
  std::mutex polling_;
  std::vector<std::pair<std::size_t, InFlight>> polled_;
  std::vector<StreamId> busy_streams_;
  std::thread thread_;
};

}  // namespace gatherd::tensor::gpu
