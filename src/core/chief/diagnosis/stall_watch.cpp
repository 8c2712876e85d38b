#include "core/chief/diagnosis/stall_watch.h"

namespace gatherd::core {

void StallWatch::note_advance(Time when) {
  constexpr std::chrono::hours period{3};
  if (when <= last_advance_) return;
  if (when - period_began_ > period) {
    longest_pauses_ = {Duration::zero(), longest_pauses_[0]};
    period_began_ = when;
  }
  if (std::exchange(has_advanced_, true)) {
    longest_pauses_[0] = std::max(longest_pauses_[0], when - last_advance_);
  }
  last_advance_ = when;
  reported_ = false;
}

Duration StallWatch::longest_usual_pause() const {
  // Before its first call, a job may be loading data or compiling.
  const Duration unusual = has_advanced_ ? 3 * std::ranges::max(longest_pauses_) : 10 * least_;
  return std::max(least_, unusual);
}

}  // namespace gatherd::core
