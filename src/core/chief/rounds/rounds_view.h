#pragma once

#include "core/chief/membership/attempt_view.h"
#include "core/chief/shared/counters.h"

namespace gatherd::core {

/// What rounds see beyond what steps do.
struct RoundsView : AttemptView {
  /// Whether the attempt began under an earlier chief.
  bool resumed;
  /// The last update that the record has dealt with.
  const Ticket& confirmed;
  const std::string& advice_on_stacks;
  Counters& counters;
  /// False if a program is handed the payloads.
  const bool& may_fold;
};

}  // namespace gatherd::core
