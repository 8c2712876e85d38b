#pragma once

#include "record/timeline.h"

namespace gatherd::record {

struct Ruling {
  std::vector<GoingBack> goings_back{};
  /// Whether a value that was current and decided has been replaced, or moved to another lap.
  bool revises = false;
  bool has_laps = false;
};

/// Gives each leg its verdict. This is the one place that tells a rewind from a lap, a repeated
/// step, a filled gap and a minority, as docs/record.md describes them.
Ruling apply_rule(std::deque<Timeline::Series>& all_series,
                  const std::map<std::uint32_t, Launch>& launches, std::size_t most_stretches);

/// How exactly each of that many keys' steps are remembered.
inline std::size_t most_stretches_for(std::size_t keys) {
  constexpr std::size_t of_all_keys = 1U << 20U;
  return std::max<std::size_t>(of_all_keys / (keys + 1), 8);
}

}  // namespace gatherd::record
