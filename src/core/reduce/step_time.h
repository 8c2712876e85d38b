#pragma once

#include <algorithm>

namespace gatherd::core {

/// How long a job took for a step: from when its last rank began it to when its last rank ended it.
///
/// The longest of the ranks' own times would count a pause twice, once on the rank that pauses and
/// again in the next step of those that wait for it. If clocks disagree, another rank seems to be
/// the last, and the steps' times still add up.
class StepTime {
 public:
  /// `end` is in seconds since the Unix epoch, or 0 on all ranks if they do not say.
  void add(double seconds, double end) {
    if (longest_ == 0) {
      origin_ = end;
      last_start_ = -seconds;
    }
    longest_ = std::max(longest_, seconds);
    has_ends_ = has_ends_ && end != 0;
    last_end_ = std::max(last_end_, end - origin_);
    last_start_ = std::max(last_start_, end - origin_ - seconds);
  }

  /// 1 if no rank has a time.
  [[nodiscard]] double seconds() const {
    if (longest_ == 0) return 1;
    return has_ends_ && last_end_ > last_start_ ? last_end_ - last_start_ : longest_;
  }

 private:
  /// Times count from the first rank's end, so that short ones keep their digits.
  double origin_ = 0;
  double last_start_ = 0;
  double last_end_ = 0;
  double longest_ = 0;
  bool has_ends_ = true;
};

}  // namespace gatherd::core
