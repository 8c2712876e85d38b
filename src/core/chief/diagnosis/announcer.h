#pragma once

#include "core/chief/shared/throttle.h"

namespace gatherd::core {

/// Tells the chief's log and the user's command of each finding once, and of each withdrawal.
class Announcer {
 public:
  /// The references must outlive this.
  Announcer(const std::string& dir, Effects& out) : dir_(dir), out_(out) {}

  /// Returns whether `findings` say anything else than those of `header`, but for their wording.
  bool announce(Time now, const AttemptHeader& header, const Findings& findings);
  /// The new faults since the last call, as lines for the job's own standard error.
  std::vector<std::string> take_fault_lines() { return std::exchange(fault_lines_, {}); }

 private:
  void tell_command(const AttemptHeader& header, Dict finding);

  const std::string& dir_;
  Effects& out_;
  Throttle lines_;
  std::vector<std::string> fault_lines_;
  int faults_told_ = 0;
};

}  // namespace gatherd::core
