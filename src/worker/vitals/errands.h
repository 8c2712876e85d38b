#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>

#include "core/clock.h"
#include "os/process.h"

namespace gatherd::worker {

/// A thread for work that may block without end, so that whoever wants it done never does. It
/// starts with the first errand, and ends some time after this object.
class Errands {
 public:
  explicit Errands(const char* name) : name_(name) {}
  Errands(const Errands&) = delete;
  Errands& operator=(const Errands&) = delete;
  ~Errands() {
    const std::lock_guard lock(shared_->mutex);
    shared_->is_over = true;
    shared_->changed.notify_all();
  }

  /// Does nothing while the last errand is under way.
  void start(std::function<void()> errand) {
    const std::lock_guard lock(shared_->mutex);
    if (shared_->errand) return;
    if (!has_thread_) os::start_thread(name_, [shared = shared_] { serve(*shared); }).detach();
    has_thread_ = true;
    shared_->errand = std::move(errand);
    shared_->changed.notify_all();
  }

  void await(core::Duration longest) {
    std::unique_lock lock(shared_->mutex);
    shared_->changed.wait_for(lock, longest, [&] { return !shared_->errand; });
  }

 private:
  struct Shared {
    std::mutex mutex;
    std::condition_variable changed;
    std::function<void()> errand;
    bool is_over = false;
  };

  static void serve(Shared& shared) {
    std::unique_lock lock(shared.mutex);
    while (true) {
      shared.changed.wait(lock, [&] { return shared.errand || shared.is_over; });
      if (shared.is_over) return;
      lock.unlock();
      try {
        shared.errand();
      } catch (const std::exception&) {
        // Short of memory. Samples are never worth the process.
        std::this_thread::yield();
      }
      lock.lock();
      shared.errand = nullptr;
      shared.changed.notify_all();
    }
  }

  const char* name_;
  bool has_thread_ = false;
  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

}  // namespace gatherd::worker
