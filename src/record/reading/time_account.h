#pragma once

#include <string>
#include <vector>

#include "gatherd/value.h"

namespace gatherd::record {

/// Steps that followed one another, and that a rewind has replaced.
struct RedoneWork {
  std::uint32_t attempt;
  /// In seconds since the Unix epoch.
  double from;
  double to;
  std::int64_t steps;
};

/// Reads the whole record. They come in the order of attempts and times.
std::vector<RedoneWork> redone_work(const std::string& dir);

/// What `gatherd time --json` prints. Throws `Error` if no rank of the run has taken samples.
Dict time_account(const std::string& dir, const std::vector<RedoneWork>& redone);

}  // namespace gatherd::record
