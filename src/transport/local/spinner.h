#pragma once

#include <sched.h>

#include <algorithm>
#include <chrono>

#include "os/process.h"

namespace gatherd::transport {

/// Waits briefly without sleeping, for as long as that has been paying off. It yields between
/// looks, as the process that it waits for may need this very core. Not thread-safe.
class Spinner {
 public:
  /// False if the caller should sleep.
  template <class Condition>
  bool spin_until(Condition condition) {
    using namespace std::chrono_literals;
    if (credit_ == 0 && ++waits_ % waits_between_trials != 0) return false;
    const auto start = os::now();
    std::chrono::nanoseconds elapsed{};
    bool holds = condition();
    // Where ranks outnumber cores, most of the time that passes is the others' work.
    for (int looks = 0; !holds && (elapsed < 50us || looks < 16) && elapsed < 500us; ++looks) {
      sched_yield();
      holds = condition();
      elapsed = os::now() - start;
    }
    // After a yield to a process that computes, a sleeper would have been back sooner.
    const int gain_if_brief = holds ? 2 : -1;
    credit_ = std::clamp(credit_ + (elapsed >= 500us ? -4 : gain_if_brief), 0, most_credit);
    return holds;
  }

 private:
  static constexpr int most_credit = 16;
  static constexpr unsigned waits_between_trials = 16;

  int credit_ = 2;
  unsigned waits_ = 0;
};

}  // namespace gatherd::transport
