#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/row_format.h"
#include "os/file.h"
#include "record/paths.h"
#include "record/reading/line_breaks.h"
#include "record/reading/run_end.h"

namespace gatherd::record {

/// Reads the lines of `metrics.jsonl` in bounded memory, while it is being written or later.
class LineReader {
 public:
  /// To `follow` is to wait for a run that has not begun, and for new rows until it ends. Throws
  /// `Error` for a run of a later format and, unless it follows, for no run at all.
  explicit LineReader(std::string dir, bool follow = false);

  /// How far a reader has come, and what it has left out on its way.
  struct Position {
    std::uint64_t offset = 0;
    std::uint64_t lines = 0;
    std::uint64_t unreadable_lines = 0;
    std::uint64_t first_unreadable = 0;
  };

  /// Goes on quietly where an earlier reader has stopped, and takes the file to end at `end`.
  LineReader(std::string dir, const Position& from, std::uint64_t end);
  /// It is before a last line that lacks its line break and is no row, as that may be on its way.
  [[nodiscard]] Position position() const;

  /// A line that is valid until the next call, or nothing if there is none now. Never waits.
  std::optional<std::string_view> next();
  /// The row of the line from the last `next`. Lines that are none are counted, and told of on
  /// standard error when the reader has come to the end of the file.
  std::optional<Row> row_of(std::string_view line);
  /// For a caller that parses the lines itself: how many were no rows, and the `line_number` of the
  /// first and the last of those.
  void note_unreadable(std::uint64_t count, std::uint64_t first, std::uint64_t last);
  [[nodiscard]] std::uint64_t line_number() const { return line_number_; }
  /// For a second reading of the same file.
  void keep_quiet() { is_quiet_ = true; }
  /// Where in the file a line from the last `next` starts.
  [[nodiscard]] std::uint64_t offset_of(std::string_view line) const;

  /// Whether `next` has returned the last line that there will be.
  [[nodiscard]] bool finished() const { return finished_; }

 private:
  bool read_more();
  void tell_of_unreadable_lines();
  /// Goes on in the file that now has the name, after the last line that both have.
  bool follow_the_name();

  std::string dir_;
  RunEnd end_;
  os::Descriptor file_;
  std::uint64_t offset_ = 0;
  std::uint64_t end_offset_ = UINT64_MAX;
  /// Where the text after the last line break starts, once that is read, and whether it is no row.
  std::uint64_t last_line_offset_ = 0;
  bool is_last_line_torn_ = false;
  std::string buffer_;
  LineBreaks breaks_;
  std::uint64_t line_number_ = 0;
  /// Those that were not yet told of.
  std::uint64_t unreadable_lines_ = 0;
  std::uint64_t first_unreadable_ = 0;
  bool is_quiet_ = false;
  std::size_t line_start_ = 0;
  std::size_t searched_ = 0;
  /// Only while it follows. The bytes before `offset_` tell if the file was changed in place.
  std::string last_line_;
  std::string last_bytes_;
  bool is_rewritten_ = false;
  bool ending_ = false;
  bool follows_ = !ending_;
  bool finished_ = false;
};

}  // namespace gatherd::record
