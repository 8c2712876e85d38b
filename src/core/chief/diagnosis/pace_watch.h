#pragma once

#include "core/chief/membership/roster.h"

namespace gatherd::core {

/// Finds the ranks that keep the others waiting, from the share of each step that every rank
/// spends in collectives, by its own clock. The slow one arrives last, and so waits least.
///
/// A *window* ends when most ranks have sampled a few more steps. A rank is a *suspect* for as long
/// as its share, over the windows since it became one, is at most half of its peers', and a quarter
/// of a step less. It is slow once that has lasted so many steps that chance is no explanation.
class PaceWatch {
 public:
  /// The roster must outlive this.
  explicit PaceWatch(const Roster& roster) : roster_(roster), ranks_(roster.all().size()) {}

  /// The ranks that are now found to be slow, if any.
  std::optional<Finding> review();

 private:
  struct Record {
    proto::Pace before{};
    // Over the windows since it became a suspect.
    double steps = 0;
    double own = 0;
    double peers = 0;
    double advance = 0;
    double usual_advance = 0;
  };

  const Roster& roster_;
  std::vector<Record> ranks_;
};

}  // namespace gatherd::core
