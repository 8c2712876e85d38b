#pragma once

#include "core/chief/shared/history.h"

namespace gatherd::core {

/// How a rank's process ended where no chief heard of it: after its worker had closed, before it
/// had connected, or while the chief was away.
struct LateEnding {
  AttemptNumber attempt = 0;
  std::string job{};
  std::int32_t world_size = 1;
  Rank rank = 0;
  /// Empty if it is the launcher that tells of it.
  std::string incarnation{};
  /// In seconds since the Unix epoch.
  double time = 0;
  /// With no error for a clean close that no chief has confirmed.
  proto::Goodbye goodbye{};
  std::uint64_t dropped_calls = 0;
  bool may_lack_last_calls = false;
};

/// Revises the attempt's seats, findings and outcome. `endings` are all that it has, so doing this
/// again changes nothing.
void amend(AttemptHistory& attempt, std::vector<LateEnding> endings);

}  // namespace gatherd::core
