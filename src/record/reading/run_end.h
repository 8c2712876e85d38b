#pragma once

#include <optional>
#include <string>

#include "core/clock.h"

namespace gatherd::record {

/// `dir`, or its folder `gatherd` if only that is a run, as in a trainer's output directory.
std::string run_at(const std::string& dir);

/// Throws `Error` if `metrics.jsonl`, which begins with these two bytes, was saved as UTF-16.
void require_utf8(const std::string& dir, std::string_view start);

/// Throws `Error` unless `dir` holds a run that this version can read.
void require_run(const std::string& dir);

/// Tells a reader that follows a run when to stop: the run has begun, its chief has gone, and no
/// other is about to take over.
class RunEnd {
 public:
  explicit RunEnd(std::string dir) : dir_(std::move(dir)) {}

  bool has_come();

 private:
  std::string dir_;
  std::optional<core::Time> without_chief_since_;
};

}  // namespace gatherd::record
