#pragma once

#include <cmath>

#include "core/chief/chief_context.h"
#include "core/chief/usage/machine_ledger.h"
#include "core/chief/usage/time_ledger.h"

namespace gatherd::core {

/// Puts an attempt's account of time and its machines' figures into the record.
class AttemptUsage {
 public:
  /// The references must outlive this.
  AttemptUsage(Time now, ChiefContext& chief, AttemptNumber attempt, const Roster& roster)
      : time(now, roster),
        machines(now, roster, chief.out, chief.settings.system_every),
        chief_(chief),
        attempt_(attempt) {}

  /// `hung_since` is set while a hang is the finding. Returns a new warning, or nothing.
  std::string advance(Time now, Duration standstill, std::optional<Time> hung_since) {
    if (time.is_due(now, standstill)) close_window(now, hung_since, false);
    if (!machines.advance(now)) return {};
    for (const Value& row : machines.rows())
      chief_.update.system_rows.push_back(stamped(now, row.as<Dict>()));
    if (machines.disk_warning().empty() || now < next_warning_) return {};
    next_warning_ = now + std::chrono::minutes(10);
    return machines.disk_warning();
  }

  void close_window(Time now, std::optional<Time> hung_since, bool is_last) {
    Dict window = time.close_window(now, is_last);
    if (window.empty()) return;
    if (hung_since) window.append("hung_since", wall_time(*hung_since));
    chief_.update.time_windows.push_back(stamped(now, window));
  }

  TimeLedger time;
  MachineLedger machines;

 private:
  [[nodiscard]] double wall_time(Time when) const {
    return std::round(1000 * chief_.wall_time(when)) / 1000;
  }
  [[nodiscard]] Dict stamped(Time now, const Dict& members) const {
    Dict line{{"time", wall_time(now)}, {"attempt", attempt_}};
    for (const auto& [key, value] : members) line.append(key, value);
    return line;
  }

  ChiefContext& chief_;
  AttemptNumber attempt_;
  Time next_warning_{};
};

}  // namespace gatherd::core
