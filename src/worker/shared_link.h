#pragma once

#include <condition_variable>
#include <mutex>

#include "os/file.h"
#include "worker/link.h"

namespace gatherd::worker {

/// Lets threads share a link, and wait on it. A caller that waits receives on the connection
/// itself, which saves a round two hops through another thread. All but `lock` need the lock.
class SharedLink {
 public:
  using Lock = std::unique_lock<std::mutex>;

  /// `check_interrupt` may be null.
  SharedLink(Link::Options options, void (*check_interrupt)())
      : link_(std::move(options)), check_interrupt_(check_interrupt) {}

  [[nodiscard]] Lock lock() { return Lock(mutex_); }
  Link& link() { return link_; }
  core::WorkerMachine& machine() { return link_.machine(); }

  /// Sends and receives until the connection is empty, which must be so before anyone polls it.
  void pump() {
    pump_until([] { return false; });
  }

  /// The same, but stops early if nobody polls and `condition` holds, which saves system calls.
  template <class Condition>
  void pump_until(Condition condition) {
    for (link_.send(); caller_polls_ || thread_polls_ || !condition(); link_.send()) {
      if (!link_.receive_one()) return;
      if (caller_polls_) callers_doorbell_.ring();
      changed_.notify_all();
    }
  }

  /// For a condition that another thread brings about. An interrupt leaves `lock` unlocked.
  template <class Condition>
  void wait_until(Lock& lock, Condition condition) {
    while (!changed_.wait_for(lock, core::tick, condition)) let_interrupt(lock);
  }

  /// The same for a condition that a frame brings about, which this thread then receives.
  template <class Condition>
  void receive_until(Lock& lock, Condition condition) {
    if (condition()) return;
    pump_until(condition);
    for (core::Time next_check = os::now() + core::tick; !condition();) {
      const bool polls = !caller_polls_;
      if (polls) {
        poll_as_caller(lock);
      } else {
        changed_.wait_for(lock, core::tick);
      }
      pump_until(condition);
      // Another caller may have to take over the connection.
      if (polls) changed_.notify_all();
      if (os::now() < next_check || condition()) continue;
      let_interrupt(lock);
      next_check = os::now() + core::tick;
      pump_until(condition);
    }
  }

  /// Runs `sleep(descriptor)` without the lock, for the background thread. The descriptor is -1
  /// if a caller receives, or if whatever may come can wait for the next tick. It is empty if
  /// something has come already.
  template <class Sleep>
  void rest(Lock& lock, Sleep sleep) {
    thread_polls_ = link_.expects_answer() && !caller_polls_;
    const std::optional<int> descriptor = thread_polls_ ? link_.prepare_to_sleep() : -1;
    lock.unlock();
    changed_.notify_all();
    sleep(descriptor);
    lock.lock();
    thread_polls_ = false;
  }

  void wake_callers() {
    callers_doorbell_.ring();
    changed_.notify_all();
  }

 private:
  /// Returns whether anything has happened meanwhile.
  bool wait_briefly(Lock& lock) {
    const std::shared_ptr<transport::Lane> lane = link_.lane();
    if (!lane) return false;
    const std::uint64_t taken = lane->bytes_taken();
    const bool may_nap = !lane->is_mid_frame();
    lock.unlock();
    const bool has_come = lane->await_bytes_beyond(taken, may_nap);
    lock.lock();
    return has_come || lane != link_.lane() || lane->bytes_taken() != taken;
  }

  void poll_as_caller(Lock& lock) {
    caller_polls_ = true;
    if (!wait_briefly(lock)) {
      if (const std::optional<int> descriptor = link_.prepare_to_sleep()) {
        lock.unlock();
        static_cast<void>(callers_doorbell_.wait_with(*descriptor, core::tick));
        lock.lock();
      }
    }
    caller_polls_ = false;
  }

  void let_interrupt(Lock& lock) const {
    lock.unlock();
    if (check_interrupt_ != nullptr) check_interrupt_();
    lock.lock();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  Link link_;
  void (*check_interrupt_)();
  /// Wakes a caller that polls the connection when another thread has taken a frame from it.
  os::Doorbell callers_doorbell_;
  bool caller_polls_ = false;
  bool thread_polls_ = false;
};

}  // namespace gatherd::worker
