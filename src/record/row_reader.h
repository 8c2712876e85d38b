#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

#include "gatherd/value.h"
#include "os/file.h"

namespace gatherd::record {

std::string rows_path(const std::string& dir);

/// Empty for a line that is not a row, such as one torn by a crash.
std::optional<Value> parse_row(std::string_view line);

struct ReadOptions {
  /// Waits for a run that has not begun, and for new rows until it ends.
  bool follow = false;
  /// Starts this many lines before the end.
  std::optional<std::uint64_t> last_lines{};
};

/// Reads the lines of `metrics.jsonl` in bounded memory, while it is being written or later.
class RowReader {
 public:
  /// Throws `Error` for a run of a later format and, unless it follows, for no run at all.
  RowReader(std::string dir, const ReadOptions& options);

  /// A line that is valid until the next call, or nothing if there is none now. Never waits.
  std::optional<std::string_view> next();

  /// Whether `next` has returned the last line that there will be.
  [[nodiscard]] bool finished() const { return finished_; }

 private:
  bool open();
  bool read_more();
  bool run_has_ended();
  [[nodiscard]] std::uint64_t start_of_last(std::uint64_t lines) const;

  std::string dir_;
  ReadOptions options_;
  os::Descriptor file_;
  std::uint64_t offset_ = 0;
  std::string buffer_;
  std::size_t line_start_ = 0;
  std::size_t searched_ = 0;
  bool ending_ = false;
  bool finished_ = false;
  std::optional<std::chrono::steady_clock::time_point> without_chief_since_;
};

}  // namespace gatherd::record
