#pragma once

#include <prometheus/metric_family.h>

#include <map>

#include "core/chief/diagnosis/status.h"

/// What a scrape holds. Users' names are label values, which keep any text apart and intact.
namespace gatherd::chief {

using Families = std::vector<prometheus::MetricFamily>;

void add_job_series(const core::JobStatus& status, Families& out);

/// The newest value of each key of the newest attempt.
class LatestValues {
 public:
  static constexpr std::size_t most_series = 10'000;

  void add(const Row& row);
  void add_series(Families& out) const;

 private:
  struct Point {
    std::int64_t step;
    double value;
  };

  struct Phase {
    std::int64_t step = 0;
    std::map<std::string, Point, std::less<>> values;
  };

  std::int64_t attempt_ = -1;
  /// By phase and group.
  std::map<std::pair<std::string, std::string>, Phase> phases_;
  std::size_t series_ = 0;
  std::uint64_t rows_ = 0;
  std::uint64_t values_left_out_ = 0;
};

}  // namespace gatherd::chief
