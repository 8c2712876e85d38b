#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "gatherd/error.h"
#include "gatherd/value.h"

namespace gatherd {

/// One line of a run's `metrics.jsonl`. The dicts are keyed by metric.
struct Row {
  struct Group {
    std::string name;
    /// Empty if it has every rank.
    Ranks ranks;

    friend bool operator==(const Group&, const Group&) = default;
  };

  /// Seconds since the Unix epoch.
  double time = 0;
  std::uint32_t attempt = 0;
  /// "log" or "reduce".
  std::string source{};
  std::string phase{};
  std::int64_t step = 0;
  /// How many ranks contributed.
  std::int64_t ranks = 0;
  /// Numbers, bools, `None` and nested lists. NaN and the infinities are doubles.
  Dict metrics{};
  Dict text{};
  Dict differs{};
  Ranks missing{};
  Dict nonfinite{};
  Dict errors{};
  Dict contributors{};
  /// Empty for a row of the whole job.
  std::optional<Group> group{};
  bool late = false;
  Dict per_rank{};
  /// The line's other fields, such as those of a later release.
  Dict other{};
  /// How many guests contributed. Wherever a row names ranks, -1 stands for guests.
  std::int64_t guests = 0;
  /// It completes an earlier row of its step, and holds the whole result.
  bool amends = false;
  /// The ranks that have dropped calls around this step.
  Ranks dropped{};
  Dict extremes{};
  /// How often the ranks had gone back, and the keys for which that is another number.
  std::int64_t pass = 0;
  Dict passes{};
  /// For a key, the last step whose older values this row replaces.
  Dict rewinds{};

  /// With the fields that the line has.
  [[nodiscard]] Dict to_dict() const;
};

}  // namespace gatherd
