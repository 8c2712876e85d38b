#include "core/chief/diagnosis/stall_watch.h"

#include <algorithm>

namespace gatherd::core {

Exertion exertion_of(const Seat& seat, Duration pause, Duration stall_after) {
  using namespace std::chrono_literals;
  // A rank looks at itself about twice a second, so its last work may be dated into the pause.
  const Duration lately = std::max<Duration>(std::min(pause, stall_after) - 1s, 750ms);
  const auto [since_work, since_computing] = seat.effort;
  if (since_work <= lately) return Exertion::gets_on;
  if (since_computing > lately) return Exertion::none;
  return std::min<Duration>(pause, since_work) < stalls_of_computing * stall_after
             ? Exertion::gets_on
             : Exertion::has_computed_too_long;
}

void StallWatch::note_advance(Time when) {
  if (when <= last_advance_) return;
  last_advance_ = when;
  has_advanced_ = true;
  reported_ = false;
}

bool StallWatch::is_stalled(Time now) const {
  // Before its first call, a job may be waiting for its data, or compute for any time.
  if (standstill(now) <= (has_advanced_ ? 1 : stalls_of_computing) * stall_after_) return false;
  return std::ranges::none_of(roster_.all(), [&](Rank rank) {
    const Seat& seat = roster_[rank];
    if (seat.state != SeatState::connected || seat.is_silent(now)) return false;
    const Exertion exertion = exertion_of(seat, standstill(now), stall_after_);
    return has_advanced_ ? exertion == Exertion::gets_on : exertion != Exertion::none;
  });
}

}  // namespace gatherd::core
