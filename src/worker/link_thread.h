#pragma once

#include <atomic>
#include <thread>

#include "launch/locator.h"
#include "worker/shared_link.h"

namespace gatherd::worker {

/// The thread `gatherd`. It ticks a link, prints its warnings, and looks for its chief, which may
/// wait for a file system or a name server and so happens without the link's lock.
class LinkThread {
 public:
  /// The references must outlive this.
  LinkThread(SharedLink& shared, launch::Locator& locator,
             std::function<void(const std::string&)> warn);
  LinkThread(const LinkThread&) = delete;
  LinkThread& operator=(const LinkThread&) = delete;
  ~LinkThread() { stop(); }

  void tick_now() const { doorbell_.ring(); }
  /// From now on it ticks often, as a close waits for the GPU's last values.
  void hurry();
  /// Without the link's lock.
  void stop();

  /// Why no first chief can ever be found, or null. Needs the link's lock.
  [[nodiscard]] const std::exception_ptr& set_up_error() const { return set_up_error_; }

 private:
  void run();
  void search_for_chief(SharedLink::Lock& lock);

  SharedLink& shared_;
  launch::Locator& locator_;
  std::function<void(const std::string&)> warn_;
  os::Doorbell doorbell_;
  std::exception_ptr set_up_error_;
  std::string last_search_error_;
  std::atomic<bool> in_a_hurry_ = false;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace gatherd::worker
