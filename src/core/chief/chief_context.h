#pragma once

#include "core/chief/shared/budget.h"
#include "core/chief/shared/counters.h"
#include "core/chief/shared/settings.h"
#include "core/chief/shared/throttle.h"

namespace gatherd::core {

/// What all the attempts of one chief share.
struct ChiefContext {
  explicit ChiefContext(ChiefSettings chief_settings)
      : settings(std::move(chief_settings)),
        round_memory(settings.max_round_bytes),
        log_memory(settings.max_log_bytes) {}

  ChiefSettings settings;
  /// How to get at the ranks' stacks, as a line to end a message with.
  std::string advice_on_stacks;
  Budget round_memory;
  Budget log_memory;
  Effects out;
  /// The update being collected, and the last one that the record has dealt with.
  RecordUpdate update;
  Ticket confirmed = 0;
  Counters counters;
  Throttle refusal_lines;

  [[nodiscard]] double wall_time(Time time) const {
    return settings.clock_origin + Seconds(time.time_since_epoch()).count();
  }

  void note_refusal(Time now, const std::string& what) {
    refusal_lines.say(now, Severity::warning,
                      "refused " + what + " (refusal " + std::to_string(++counters.refusals) + ")",
                      out);
  }
};

}  // namespace gatherd::core
