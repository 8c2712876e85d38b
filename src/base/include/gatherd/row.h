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
  /// 0 until ranks step back. It rises with each time that they do.
  std::int64_t pass = 0;
  /// Only in runs of format 2: the keys that are in another pass.
  Dict passes{};
  /// Only in runs of format 2: for a key that goes back, the step that it came from.
  Dict rewinds{};
  /// Orders the passes that came after `pass` and before the next, but were heard of later.
  std::int64_t subpass = 0;
  /// The step that the ranks of the pass came back from.
  std::int64_t left = -1;
  /// They had logged this step before they came back.
  bool again = false;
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
