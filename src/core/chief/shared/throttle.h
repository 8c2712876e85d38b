#pragma once

#include "core/chief/shared/effects.h"

namespace gatherd::core {

/// Lets a burst of log lines through, then one every few seconds.
class Throttle {
 public:
  void say(Time now, Severity severity, std::string text, Effects& out) {
    constexpr Duration cost = std::chrono::seconds(5);
    constexpr Duration burst = 20 * cost;
    if (paid_until_ > now + burst) {
      ++suppressed_;
      return;
    }
    paid_until_ = std::max(paid_until_, now) + cost;
    if (suppressed_ > 0) {
      text += " (" + std::to_string(std::exchange(suppressed_, 0)) + " such lines were left out)";
    }
    out.say(severity, std::move(text));
  }

 private:
  Time paid_until_ = Time::min();
  std::uint64_t suppressed_ = 0;
};

}  // namespace gatherd::core
