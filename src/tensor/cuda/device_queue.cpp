#include "tensor/cuda/device_queue.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/wording.h"
#include "os/process.h"

namespace gatherd::tensor::gpu {

using namespace std::chrono_literals;

DeviceQueue::DeviceQueue(std::unique_ptr<Driver> driver, const Capacity& capacity)
    : driver_(std::move(driver)),
      capacity_(capacity),
      ring_(capacity),
      in_flight_(capacity.slots),
      thread_(os::start_thread("gatherd-gpu", [this] { run(); })) {}

void DeviceQueue::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  if (thread_.joinable()) thread_.join();
}

std::shared_ptr<DeviceCall> DeviceQueue::new_call(int device, void* stream) {
  std::shared_ptr<DeviceCall> call;
  {
    const std::lock_guard lock(mutex_);
    // Calls are let go in about the order they were taken, so the search is short.
    for (std::size_t tried = 0; !call && tried < std::min<std::size_t>(pool_.size(), 16); ++tried) {
      pool_cursor_ = (pool_cursor_ + 1) % pool_.size();
      if (pool_[pool_cursor_].use_count() == 1) call = pool_[pool_cursor_];
    }
    if (!call) {
      call = std::make_shared<DeviceCall>();
      if (pool_.size() < 8 * capacity_.slots) pool_.push_back(call);
    }
  }
  call->reset(device, stream);
  return call;
}

SlotRing::Slot DeviceQueue::take_slot(const Plan& plan, const KeepWaiting& keep_waiting) {
  if (plan.host_bytes() > capacity_.host_bytes || plan.device_bytes() > capacity_.device_bytes) {
    throw TooLarge(fmt::format(
        "one call's device tensors need {} of pinned and {} of device memory; the limits are {} "
        "and {}",
        core::size_text(plan.host_bytes()), core::size_text(plan.device_bytes()),
        core::size_text(capacity_.host_bytes), core::size_text(capacity_.device_bytes)));
  }
  for (bool polled = false;; polled = true) {
    {
      const std::lock_guard lock(mutex_);
      if (const auto slot = ring_.take(plan.host_bytes(), plan.device_bytes())) return *slot;
    }
    if (polled && !keep_waiting) {
      throw TooLarge("the GPU is so far behind that every slot for results is in use");
    }
    if (polled) {
      keep_waiting();
      std::this_thread::sleep_for(100us);
    }
    poll();
  }
}

void DeviceQueue::submit(const std::shared_ptr<DeviceCall>& call, const KeepWaiting& keep_waiting) {
  Plan& plan = call->plan();
  plan.finish();
  const SlotRing::Slot slot = take_slot(plan, keep_waiting);
  char* host = driver_->host_memory() + slot.host_offset;
  try {
    const Launch launch = plan.write_table(host, driver_->device_memory() + slot.device_offset);
    driver_->enqueue(call->stream(), plan.kernels(), launch, slot.index);
  } catch (...) {
    const std::lock_guard lock(mutex_);
    ring_.release(slot.index);
    throw;
  }
  const std::lock_guard lock(mutex_);
  in_flight_[slot.index] = {call, host};
}

void DeviceQueue::wait(const DeviceCall& call, const KeepWaiting& keep_waiting) {
  for (std::chrono::microseconds pause = 20us; poll(), !call.ready();) {
    keep_waiting();
    std::this_thread::sleep_for(pause);
    pause = std::min(pause * 5 / 4, 1000us);
  }
}

bool DeviceQueue::try_to_complete(std::size_t slot, const InFlight& flight) {
  try {
    if (!driver_->has_finished(slot)) return false;
    flight.call->complete(flight.host);
  } catch (const std::exception& error) {
    flight.call->fail(error.what());
  }
  return true;
}

bool DeviceQueue::poll() {
  const std::lock_guard polling(polling_);
  {
    const std::lock_guard lock(mutex_);
    for (std::size_t age = 0; age < ring_.size(); ++age) {
      const std::size_t slot = ring_.index_at(age);
      if (in_flight_[slot].call) polled_.emplace_back(slot, in_flight_[slot]);
    }
  }
  // A stream runs in order, so its first unfinished call answers for the rest.
  busy_streams_.clear();
  for (const auto& [slot, flight] : polled_) {
    void* stream = flight.call->stream();
    if (std::ranges::find(busy_streams_, stream) != busy_streams_.end()) continue;
    if (try_to_complete(slot, flight)) {
      const std::lock_guard lock(mutex_);
      in_flight_[slot] = {};
      ring_.release(slot);
    } else {
      busy_streams_.push_back(stream);
    }
  }
  const bool had_work = !polled_.empty();
  polled_.clear();
  return had_work;
}

// It polls by the clock, because waking it would cost each `log` a system call.
void DeviceQueue::run() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    lock.unlock();
    const bool busy = poll();
    lock.lock();
    wake_.wait_for(lock, busy ? 5ms : 50ms, [&] { return stopping_; });
  }
}

}  // namespace gatherd::tensor::gpu
