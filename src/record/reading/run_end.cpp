#include "record/reading/run_end.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "os/chief_lock.h"
#include "os/process.h"
#include "record/run_file.h"

namespace gatherd::record {

void require_run(const std::string& dir) {
  if (!os::open_if_present(rows_path(dir))) {
    throw Error(
        fmt::format("\"{}\" is not a run directory: it has no metrics.jsonl", printable(dir)));
  }
  RunFile::read_unless_damaged(dir);  // Refuses a later format.
}

bool RunEnd::has_come() {
  constexpr std::chrono::seconds time_to_restart{5};
  if (!os::open_if_present(rows_path(dir_)) || os::has_chief(dir_)) {
    without_chief_since_.reset();
    return false;
  }
  if (!without_chief_since_) without_chief_since_ = os::now();
  if (os::now() - *without_chief_since_ > time_to_restart) return true;
  const auto run = RunFile::read_unless_damaged(dir_);
  return run && std::ranges::none_of(run->history.attempts, [](const auto& entry) {
           return entry.second.header.outcome == core::AttemptOutcome::running;
         });
}

}  // namespace gatherd::record
