#pragma once

#include <map>
#include <string>

#include "core/chief/membership/roster.h"
#include "core/chief/shared/settings.h"

namespace gatherd::core {

/// What admission needs to know of an attempt.
struct Membership {
  const AttemptHeader& header;
  const Roster& roster;
};

using Memberships = std::map<AttemptNumber, Membership>;

struct Admission {
  /// `open_ahead` is for a process that connects again, as in a loop over folds. Its last attempt
  /// stays open for the ranks that have yet to come.
  enum class Kind : std::uint8_t { join, open_next, open_ahead, resume_unknown, wait, refuse };

  Kind kind = Kind::refuse;
  /// For `join` and `resume_unknown`.
  AttemptNumber attempt = 0;
  /// For `wait` and `refuse`.
  std::string reason{};
};

/// Decides where a worker belongs. It has been asking `since` then; `next_attempt` is the number
/// that a new attempt would get.
Admission judge(Time now, const proto::Hello& hello, Time since, const Memberships& attempts,
                AttemptNumber next_attempt, const ChiefSettings& settings);

/// Empty if a process that may open `connection_limit` sockets can serve `world_size` ranks.
std::string descriptor_shortage(std::int32_t world_size, std::int64_t connection_limit);
bool has_descriptors_for_lanes(std::int32_t world_size, std::int64_t connection_limit);

/// Descriptors that the chief needs besides one per rank.
inline constexpr std::int64_t spare_descriptors = 48;

}  // namespace gatherd::core
