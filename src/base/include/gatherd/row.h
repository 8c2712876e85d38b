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
  /// 0 unless the ranks have stepped back. Then this is their nth pass from the step `since`.
  std::int64_t pass = 0;
  /// Only in runs of format 2: the keys that are in another pass.
  Dict passes{};
  /// For a key that few of the job's ranks go back with, the step that they came from.
  Dict rewinds{};
  std::int64_t since = -1;
  /// At the step `since`, it tells the times apart that the ranks came there. Else 0.
  std::int64_t visit = 0;
  /// In a row of ranks and guests, what the guests' values come to by themselves.
  Dict of_guests{};
  /// In a late row, who contributed.
  Ranks senders{};
  /// Only in the rows of `gatherd export`, and only if the run has several laps.
  std::optional<std::int64_t> lap{};

  /// With the fields that the line has.
  [[nodiscard]] Dict to_dict() const;
};

}  // namespace gatherd
