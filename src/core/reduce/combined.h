#pragma once

#include <string>
#include <vector>

#include "gatherd/value.h"
#include "proto/failure.h"

namespace gatherd::core {

struct KeyError {
  std::string key;
  proto::Failure failure;
};

/// How long each rank that has a timer spent in it, per use.
struct SectionTimes {
  std::string key;
  std::vector<std::pair<Rank, double>> seconds;
};

/// The dicts are keyed by metric, and hold what the record's fields of the same names hold.
struct Combined {
  Dict metrics;
  Dict text;
  Dict differs;
  Dict nonfinite;
  Dict contributors;
  Dict per_rank;
  Dict extremes;
  std::vector<KeyError> errors;
  std::vector<SectionTimes> timers;
  std::int64_t ranks = 0;
  std::int64_t guests = 0;

  /// What a collective returns: the metrics, and then the texts.
  [[nodiscard]] Dict metrics_and_text() const {
    Dict all = metrics;
    for (const auto& [key, string] : text) all.append(key, string);
    return all;
  }
};

}  // namespace gatherd::core
