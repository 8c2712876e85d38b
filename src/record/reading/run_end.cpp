#include "record/reading/run_end.h"

#include <fmt/format.h>

#include <filesystem>

#include <algorithm>

#include "base/text.h"
#include "os/chief_lock.h"
#include "os/directory.h"
#include "os/process.h"
#include "record/run_file.h"

namespace gatherd::record {

void require_utf8(const std::string& dir, std::string_view start) {
  using namespace std::string_view_literals;
  if (start != "\xFF\xFE" && start != "\xFE\xFF" && start != "{\0"sv && start != "\0{"sv) return;
  throw Error(
      fmt::format("\"{}\" is not UTF-8; it seems to be saved as UTF-16. Convert it, as with `iconv "
                  "-f UTF-16 -t UTF-8`",
                  printable(os::PinnedDirectory::shown(rows_path(dir)))));
}

std::string run_at(const std::string& dir) {
  const std::string inner = std::filesystem::path(dir) / "gatherd";
  std::error_code ignored;
  const bool is_inner = !std::filesystem::exists(rows_path(dir), ignored) &&
                        std::filesystem::exists(rows_path(inner), ignored);
  return is_inner ? inner : dir;
}

void require_run(const std::string& dir) {
  const os::Descriptor rows = os::open_if_present(rows_path(dir));
  if (!rows) {
    throw Error(
        fmt::format("\"{}\" is not a run directory: it has no metrics.jsonl", printable(dir)));
  }
  require_utf8(dir, os::read_at(rows, 0, 2));
  RunFile::refuse_later_format(dir);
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
