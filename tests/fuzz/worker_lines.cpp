#include "base/text.h"
#include "daemon/metric_line.h"
#include "gatherd/accumulator.h"
#include "tests/fuzz/targets.h"

namespace gatherd::fuzz {

void worker_lines(std::string_view input) {
  const cli::MetricLine line = cli::parse_metric_line(input);
  for (const std::string& problem : line.problems)
    require(printable(problem) == problem, "a warning is not safe to print");
  // What was accepted must be fit to log.
  if (line.step) Accumulator().add(line.metrics);
}

}  // namespace gatherd::fuzz
