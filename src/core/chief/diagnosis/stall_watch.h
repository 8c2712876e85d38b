#pragma once

#include "core/chief/membership/roster.h"

namespace gatherd::core {

/// An endless loop computes too.
inline constexpr int stalls_of_computing = 10;

/// Decides when a job has stalled: no rank has advanced for `stall_after`, and none gets on.
class StallWatch {
 public:
  /// The roster must outlive this.
  StallWatch(Time now, const Roster& roster, Duration stall_after)
      : roster_(roster), stall_after_(stall_after), last_advance_(now) {}

  /// Some rank made a call at that time, which may be long ago.
  void note_advance(Time when);

  [[nodiscard]] bool is_stalled(Time now) const;
  [[nodiscard]] Duration standstill(Time now) const { return now - last_advance_; }
  [[nodiscard]] bool stands_still(Time now) const { return standstill(now) > stall_after_; }

  /// True once for each stall.
  bool take_new_stall(Time now) {
    return !reported_ && is_stalled(now) && !std::exchange(reported_, true);
  }

 private:
  const Roster& roster_;
  Duration stall_after_;
  Time last_advance_;
  bool has_advanced_ = false;
  bool reported_ = false;
};

enum class Exertion : std::uint8_t { none, gets_on, has_computed_too_long };

/// What a rank has done during a pause that has lasted so long.
Exertion exertion_of(const Seat& seat, Duration pause, Duration stall_after);

}  // namespace gatherd::core
