#pragma once

#include <algorithm>
#include <thread>

#include "worker/vitals/profile.h"

namespace gatherd::client {

/// Follows the calls of the thread that has made this, and of the first that logs. Those of others,
/// such as a monitor's, do not show that training gets on. Not thread-safe.
class TrainingThread {
 public:
  void note_log() {
    if (first_to_log_ == std::thread::id()) first_to_log_ = std::this_thread::get_id();
    if (is_calling()) ++calls_;
  }

  /// `change` is 1 as a timer begins, and -1 as it ends.
  void note_timer(std::string_view name, int change) {
    const auto* const last = proto::use_names.begin() + open_timers_.size();
    const auto* const known = std::find(proto::use_names.begin(), last, name);
    if (known == last || !is_calling()) return;
    int& open = open_timers_[static_cast<std::size_t>(known - proto::use_names.begin())];
    open = std::max(open + change, 0);
  }

  /// Of nested timers, the later use counts, as an evaluation does over its data.
  [[nodiscard]] worker::OwnCalls calls() const {
    worker::OwnCalls own{calls_};
    for (std::size_t use = 0; use < open_timers_.size(); ++use) {
      if (open_timers_[use] > 0) own.timed = static_cast<proto::Use>(use);
    }
    return own;
  }

 private:
  [[nodiscard]] bool is_calling() const {
    const std::thread::id caller = std::this_thread::get_id();
    return caller == maker_ || caller == first_to_log_;
  }

  std::thread::id maker_ = std::this_thread::get_id();
  std::thread::id first_to_log_;
  std::uint64_t calls_ = 0;
  std::array<int, static_cast<std::size_t>(proto::Use::startup) + 1> open_timers_{};
};

}  // namespace gatherd::client
