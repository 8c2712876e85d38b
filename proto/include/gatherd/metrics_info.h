#pragma once

#include <cstdint>

#include "gatherd/value.h"

namespace gatherd {

/// One rank's part of `gather_metrics`: its values, and how many batches they cover.
struct MetricsInfo {
  Dict metrics{};
  std::int64_t num_batches = 0;
};

}  // namespace gatherd
