#pragma once

#include <deque>

#include "daemon/view/viewed_run.h"
#include "gatherd/row.h"

namespace gatherd::cli {

/// A row, or an entry of the chief's log.
struct FeedItem {
  double time = 0;
  /// Empty for an entry.
  std::optional<Row> row{};
  std::string level{};
  /// May have several lines.
  std::string message{};
  /// For a row, what it does to the curves, such as "  (rewinds)".
  std::string remark{};
};

/// A run's rows and log entries, merged in the order of their times.
class Feed {
 public:
  struct Options {
    bool rows = true;
    bool log = true;
    bool follow = false;
    /// Starts with this many rows and the entries since the first, or else with this many entries.
    std::optional<std::int64_t> last{};
  };

  /// `run` must outlive this.
  Feed(ViewedRun& run, const Options& options);

  /// Empty if there is nothing for now. The call after that looks for more.
  std::optional<FeedItem> next();
  [[nodiscard]] bool finished() const { return finished_; }

 private:
  struct Source {
    bool wanted;
    proto::ExcerptQuery query;
    std::deque<FeedItem> items{};
    bool drained = false;
  };

  void fill(Source& source);
  void add_log_line(std::string_view line);

  ViewedRun& run_;
  Source rows_;
  Source log_;
  /// Those that were not yet told of.
  std::uint64_t unreadable_lines_ = 0;
  double last_log_time_ = 0;
  bool last_pass_;
  bool finished_ = false;
  double skip_log_before_ = 0;
};

}  // namespace gatherd::cli
