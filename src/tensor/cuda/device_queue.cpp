#include "tensor/cuda/device_queue.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/wording.h"
#include "os/process.h"

namespace gatherd::tensor::gpu {

namespace {

using namespace std::chrono_literals;

[[noreturn]] void throw_behind() {
  throw TooLarge("the GPU is so far behind that every slot for results is in use");
}

}  // namespace

DeviceQueue::DeviceQueue(int device, std::shared_ptr<Driver> driver, const Capacity& capacity)
    : device_(device),
      driver_(std::move(driver)),
      capacity_(capacity),
      memory_(driver_->allocate(capacity.host_bytes, capacity.device_bytes)),
      events_(capacity.slots),
      ring_(capacity),
      in_flight_(capacity.slots),
      launches_of_slot_(capacity.slots),
      thread_(os::start_thread("gatherd-gpu", [this] { run(); })) {}

void DeviceQueue::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void DeviceQueue::give_up(const std::string& reason) {
  const std::scoped_lock lock(polling_, mutex_);
  for (InFlight& flight : in_flight_) {
    const auto call = std::exchange(flight.call, nullptr);
    if (call && !call->ready()) call->fail(reason);
  }
}

std::shared_ptr<DeviceCall> DeviceQueue::new_call(void* stream, bool replayed) {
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
  call->reset(device_, stream, replayed);
  return call;
}

std::shared_ptr<DeviceCall> DeviceQueue::new_call(std::shared_ptr<ReplayedCall> source) {
  auto call = new_call(driver_->own_stream());
  call->take_from(std::move(source));
  return call;
}

std::shared_ptr<DeviceCall> DeviceQueue::start_timer(std::string_view name, void* stream) {
  if (driver_->is_capturing(stream))
    throw InvalidData("a CUDA graph is being captured; time its replay instead");
  auto interval = intervals_.lend(
      0, [&] { return Interval{driver_->make_event(true), driver_->make_event(true)}; });
  // Its start takes a place in CUDA's queue too. The count may be one poll out of date.
  const auto is_full = [&] {
    const std::lock_guard lock(mutex_);
    return launches_ >= most_launches;
  };
  if (is_full()) poll();
  if (is_full()) throw_behind();
  driver_->enqueue({.stream = stream, .record = {interval->start}});
  auto call = new_call(stream);
  call->time(name, std::move(interval));
  return call;
}

void DeviceQueue::check_size(const Plan& plan) const {
  if (plan.host_bytes() <= capacity_.host_bytes && plan.device_bytes() <= capacity_.device_bytes)
    return;
  throw TooLarge(fmt::format(
      "one call's device tensors need {} of pinned and {} of device memory; the limits are {} "
      "and {}",
      core::size_text(plan.host_bytes()), core::size_text(plan.device_bytes()),
      core::size_text(capacity_.host_bytes), core::size_text(capacity_.device_bytes)));
}

SlotRing::Slot DeviceQueue::take_slot(const Plan& plan, const KeepWaiting& keep_waiting) {
  check_size(plan);
  // Taking a graph's totals is one launch, with the graph's device memory. A timer's end is as one.
  const std::size_t launches =
      plan.replayed() ? 1 : std::max<std::size_t>(1, plan.kernels().size());
  const std::size_t device_bytes = plan.replayed() ? 0 : plan.device_bytes();
  const std::size_t most = keep_waiting ? most_launches_of_waiting_calls : most_launches;
  for (bool polled = false;; polled = true) {
    {
      const std::lock_guard lock(mutex_);
      if (const auto slot = launches_ + launches <= most
                                ? ring_.take(plan.host_bytes(), device_bytes)
                                : std::nullopt) {
        launches_ += launches_of_slot_[slot->index] = launches;
        return *slot;
      }
    }
    if (polled && !keep_waiting) throw_behind();
    if (polled) {
      keep_waiting();
      std::this_thread::sleep_for(100us);
    }
    poll();
  }
}

void DeviceQueue::release(std::size_t slot) {
  launches_ -= launches_of_slot_[slot];
  ring_.release(slot);
}

void DeviceQueue::enqueue(DeviceCall& call, const SlotRing::Slot& slot) {
  Event& done = events_[slot.index];
  if (done == nullptr) done = driver_->make_event(false);
  char* host = memory_.host + slot.host_offset;
  if (const ReplayedCall* source = call.source()) return source->take(host, done);
  const Plan& plan = call.plan();
  driver_->enqueue({.stream = call.stream(),
                    .kernels = plan.kernels(),
                    .launch = plan.write_table(host, memory_.device + slot.device_offset),
                    .record = {call.interval() != nullptr ? call.interval()->end : nullptr, done}});
}

bool DeviceQueue::try_to_fence(void* stream, std::size_t slot) try {
  driver_->enqueue({.stream = stream, .record = {events_[slot]}});
  return true;
} catch (const Error&) {
  return false;
}

void DeviceQueue::submit(const std::shared_ptr<DeviceCall>& call, const KeepWaiting& keep_waiting) {
  if (call->source() == nullptr) call->plan().finish();
  const SlotRing::Slot slot = take_slot(call->plan(), keep_waiting);
  const StreamId stream(call->stream(), is_per_thread(call->stream()) ? std::this_thread::get_id()
                                                                      : std::thread::id());
  InFlight flight{call, memory_.host + slot.host_offset, stream};
  {
    const std::lock_guard lock(mutex_);
    std::erase_if(unfenced_, [&](const auto& entry) {
      if (entry.first == stream) flight.unfenced.push_back(entry.second);
      return entry.first == stream;
    });
  }
  const auto leave_unfenced = [&] {
    for (const std::size_t earlier : flight.unfenced) unfenced_.emplace_back(stream, earlier);
  };
  try {
    enqueue(*call, slot);
  } catch (const PartlyQueued& error) {
    // The kernels that were queued still use the slot, so it is held until the stream is past them.
    call->fail(error.what());
    const bool is_fenced = try_to_fence(call->stream(), slot.index);
    const std::lock_guard lock(mutex_);
    if (is_fenced) {
      in_flight_[slot.index] = std::move(flight);
    } else {
      flight.unfenced.push_back(slot.index);
      leave_unfenced();
    }
    throw;
  } catch (...) {
    const std::lock_guard lock(mutex_);
    leave_unfenced();
    release(slot.index);
    throw;
  }
  const std::lock_guard lock(mutex_);
  in_flight_[slot.index] = std::move(flight);
}

std::shared_ptr<ReplayedCall> DeviceQueue::capture(const std::shared_ptr<DeviceCall>& call) {
  call->plan().finish();
  check_size(call->plan());
  return ReplayedCall::capture(driver_, graph_resources_, call);
}

void DeviceQueue::wait(const DeviceCall& call, const KeepWaiting& keep_waiting) {
  for (std::chrono::microseconds pause = 20us; poll(), !call.ready();) {
    keep_waiting();
    std::this_thread::sleep_for(pause);
    pause = std::min(pause * 5 / 4, 1000us);
  }
}

bool DeviceQueue::try_to_complete(std::size_t slot, const InFlight& flight) {
  DeviceCall& call = *flight.call;
  try {
    if (!driver_->has_happened(events_[slot])) return false;
    if (const Interval* interval = call.interval()) {
      call.complete_timer(driver_->seconds_between(interval->start, interval->end));
    } else if (!call.ready()) {
      call.complete(flight.host);
    }
  } catch (const std::exception& error) {
    if (!call.ready()) call.fail(error.what());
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
    const StreamId& stream = flight.stream;
    if (std::ranges::find(busy_streams_, stream) != busy_streams_.end()) continue;
    if (try_to_complete(slot, flight)) {
      const std::lock_guard lock(mutex_);
      in_flight_[slot] = {};
      release(slot);
      for (const std::size_t earlier : flight.unfenced) release(earlier);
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
