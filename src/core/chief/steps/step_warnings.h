#pragma once

#include <set>

#include "core/chief/membership/attempt_view.h"
#include "core/chief/shared/throttle.h"

namespace gatherd::core {

/// Tells the log, and a rank at fault, what is odd about one phase's rows.
class StepWarnings {
 public:
  /// `attempt` must outlive this.
  explicit StepWarnings(const AttemptView& attempt) : attempt_(attempt) {}

  void note(Time now, const Row& row, const std::vector<KeyError>& errors);
  /// Says, once for each rank, why its values are in a `late` row.
  void note_late(Time now, const Row& row, Rank sender);

 private:
  void warn(Time now, const Row& row, const std::string& text);

  const AttemptView& attempt_;
  Ranks last_missing_;
  std::set<std::string, std::less<>> keys_warned_of_;
  std::set<Rank> warned_late_;
  Throttle lines_;
};

}  // namespace gatherd::core
