#pragma once

#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gatherd/metric.h"

namespace gatherd::cli {

/// One line of `gatherd worker`'s input. The metrics point into `arrays`.
struct MetricLine {
  /// Empty if there is nothing to log.
  std::optional<std::int64_t> step;
  std::string phase = "train";
  bool commit = false;
  Metrics metrics;
  std::deque<Array> arrays;
  /// Empty for a line that is all right, and for one that is ordinary output.
  std::vector<std::string> problems;
};

MetricLine parse_metric_line(std::string_view line);

}  // namespace gatherd::cli
