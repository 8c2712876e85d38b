#pragma once

#include <set>

#include "core/chief/diagnosis/stragglers.h"
#include "core/chief/membership/roster.h"
#include "core/chief/shared/throttle.h"

namespace gatherd::core {

/// Warns, once each, of what an attempt's rows give away: a key's first NaN or difference between
/// replicas, and stragglers.
class RowAlerts {
 public:
  /// The references must outlive this.
  RowAlerts(const Roster& roster, Effects& out) : roster_(roster), out_(out) {}

  void note_row(Time now, const Row& row);
  /// Returns the stragglers that are new.
  std::vector<Stragglers::Straggler> note_timers(Time now, const std::vector<SectionTimes>& timers);

  [[nodiscard]] std::vector<Stragglers::Straggler> stragglers() const {
    return stragglers_.current();
  }

 private:
  [[nodiscard]] std::string describe(const Stragglers::Straggler& straggler) const;

  const Roster& roster_;
  Effects& out_;
  Stragglers stragglers_;
  /// A key, and what it was.
  std::set<std::pair<std::string, std::string_view>> told_;
  Throttle value_lines_;
  Throttle straggler_lines_;
};

}  // namespace gatherd::core
