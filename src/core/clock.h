#pragma once

#include <algorithm>
#include <chrono>
#include <functional>

#include "proto/messages.h"

namespace gatherd::core {

/// The core never reads a clock: every call is told the time, which never goes backwards.
using Time = std::chrono::steady_clock::time_point;
using Duration = std::chrono::steady_clock::duration;
using Seconds = std::chrono::duration<double>;

/// How often the owner of a state machine must call its `advance`.
inline constexpr std::chrono::milliseconds tick{50};

/// Infinity and anything else beyond ten years become ten years.
inline Duration to_duration(Seconds seconds) {
  return std::chrono::duration_cast<Duration>(std::min<Seconds>(seconds, proto::longest_wait));
}

inline Duration heartbeat_interval(Duration heartbeat_timeout) {
  return std::min<Duration>(std::chrono::seconds(1), heartbeat_timeout / 4);
}

/// Silence beyond this is a reason to ask whether the peer's process still exists.
inline Duration heartbeat_overdue(Duration heartbeat_timeout) {
  return heartbeat_interval(heartbeat_timeout) + 3 * tick;
}

/// A relay that is silent for longer than this is gone around.
inline Duration relay_patience(Duration heartbeat_timeout) {
  return 2 * heartbeat_overdue(heartbeat_timeout);
}

/// True only if the process is known to have ended.
using ProcessProbe = std::function<bool(const proto::Process&)>;

/// Notices that this process did not run for a while, as under Ctrl-Z or on a suspended host. Such
/// time counts against no deadline. It must be asked about once a tick.
class PauseDetector {
 public:
  explicit PauseDetector(Time now) : last_(now) {}

  Duration pause_before(Time now) {
    const Duration gap = now - std::exchange(last_, now);
    return gap > 10 * tick ? gap - (2 * tick) : Duration::zero();
  }

 private:
  Time last_;
};

/// The time that a wait has taken, less any pauses. It must be read about once a tick.
class Stopwatch {
 public:
  explicit Stopwatch(Time now) : start_(now), pauses_(now) {}

  Duration elapsed(Time now) {
    start_ += pauses_.pause_before(now);
    return now - start_;
  }

 private:
  Time start_;
  PauseDetector pauses_;
};

}  // namespace gatherd::core
