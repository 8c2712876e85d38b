#pragma once

#include <array>

#include "core/clock.h"

namespace gatherd::core {

/// Decides when a job has stood still for unusually long: for `least`, and for three times as long
/// as any pause that it has come out of in the last hours, such as for a checkpoint.
class StallWatch {
 public:
  StallWatch(Time now, Duration least) : least_(least), last_advance_(now), period_began_(now) {}

  /// Some rank made a call at that time, which may be long ago.
  void note_advance(Time when);

  /// Some ranks have waited this long, and gone on.
  void note_pause(Duration pause) { longest_pauses_[0] = std::max(longest_pauses_[0], pause); }

  [[nodiscard]] Duration longest_usual_pause() const;
  [[nodiscard]] bool is_stalled(Time now) const { return standstill(now) > longest_usual_pause(); }
  [[nodiscard]] Duration standstill(Time now) const { return now - last_advance_; }
  [[nodiscard]] bool stands_still(Time now) const { return standstill(now) > least_; }

  /// True once for each stall.
  bool take_new_stall(Time now) { return is_stalled(now) && !std::exchange(reported_, true); }

 private:
  Duration least_;
  Time last_advance_;
  bool has_advanced_ = false;
  bool reported_ = false;
  Time period_began_;
  /// In this period and the one before.
  std::array<Duration, 2> longest_pauses_{};
};

}  // namespace gatherd::core
