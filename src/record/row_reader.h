#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "gatherd/value.h"
#include "os/file.h"
#include "record/paths.h"
#include "record/run_end.h"

namespace gatherd::record {

/// Empty for a line that is not a row, such as one torn by a crash.
std::optional<Value> parse_row(std::string_view line);

/// A metric that is one number, also if the record spells it as a word. Empty for any other.
std::optional<double> scalar_of(const Value& metric);

/// The field `text`, or an empty dict.
const Dict& texts_of(const Dict& row);

/// Such as "ranks 0, 2", or the group's name. Empty for a row of the whole job.
std::string group_label(const Dict& row);

/// What stands before a key in the name of its curve, such as "train/".
std::string series_prefix(const Dict& row);

/// Reads the lines of `metrics.jsonl` in bounded memory, while it is being written or later.
class RowReader {
 public:
  /// To `follow` is to wait for a run that has not begun, and for new rows until it ends. Throws
  /// `Error` for a run of a later format and, unless it follows, for no run at all.
  explicit RowReader(std::string dir, bool follow = false);

  /// A line that is valid until the next call, or nothing if there is none now. Never waits.
  std::optional<std::string_view> next();
  /// Where in the file a line from the last `next` starts.
  [[nodiscard]] std::uint64_t offset_of(std::string_view line) const;

  /// Whether `next` has returned the last line that there will be.
  [[nodiscard]] bool finished() const { return finished_; }

 private:
  bool read_more();

  std::string dir_;
  RunEnd end_;
  os::Descriptor file_;
  std::uint64_t offset_ = 0;
  std::string buffer_;
  std::size_t line_start_ = 0;
  std::size_t searched_ = 0;
  bool ending_ = false;
  bool finished_ = false;
};

}  // namespace gatherd::record
