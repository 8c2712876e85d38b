#pragma once

#include "core/chief/shared/throttle.h"

namespace gatherd::core {

/// Tells the chief's log and the user's command of each finding once, and the log of withdrawals.
class Announcer {
 public:
  /// The references must outlive this.
  Announcer(const std::string& dir, Effects& out) : dir_(dir), out_(out) {}

  /// Returns whether `findings` say anything else than those of `header`, but for their wording.
  bool announce(Time now, const AttemptHeader& header, const Findings& findings);

 private:
  const std::string& dir_;
  Effects& out_;
  Throttle lines_;
};

}  // namespace gatherd::core
