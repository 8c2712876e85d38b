#include "daemon/view/feed.h"

#include <cstdlib>
#include <ctime>

#include "base/row_format.h"
#include "base/secrets.h"
#include "base/text.h"
#include "core/wording.h"
#include "daemon/commands.h"
#include "daemon/view/terminal.h"

namespace gatherd::cli {
namespace {

/// Reads such as "2026-12-25T14:15:00.123+01:00".
std::optional<double> time_of_stamp(const std::string& stamp) {
  std::tm fields{};
  const char* rest = strptime(stamp.c_str(), "%Y-%m-%dT%H:%M:%S", &fields);
  if (rest == nullptr) return std::nullopt;
  char* zone_text = nullptr;
  const double fraction = std::strtod(rest, &zone_text);
  std::tm zone{};
  if (*rest != '.' || fraction >= 1 || strptime(zone_text, "%z", &zone) == nullptr)
    return std::nullopt;
  return static_cast<double>(timegm(&fields) - zone.tm_gmtoff) + fraction;
}

}  // namespace

Feed::Feed(ViewedRun& run, const Options& options)
    : run_(run),
      rows_{options.rows, {.last_entries = options.last}},
      log_{options.log, {.of_log = true, .last_entries = options.last}},
      last_pass_(!options.follow) {
  constexpr std::int64_t entries_among_rows = 1000;
  if (!options.last) return;
  fill(rows_);
  if (rows_.items.empty()) return;
  skip_log_before_ = rows_.items.front().time;
  log_.query.last_entries = std::max(*options.last, entries_among_rows);
}

void Feed::add_log_line(std::string_view line) {
  const std::size_t stamp_end = line.find(' ');
  const std::size_t level_end = line.find(' ', stamp_end + 1);
  const auto time = level_end == std::string_view::npos
                        ? std::nullopt
                        : time_of_stamp(std::string(line.substr(0, stamp_end)));
  last_log_time_ = time.value_or(last_log_time_);
  if (last_log_time_ < skip_log_before_) return;
  if (time) {
    log_.items.push_back({*time,
                          {},
                          printable(line.substr(stamp_end + 1, level_end - stamp_end - 1)),
                          printable(line.substr(level_end + 1))});
  } else if (log_.items.empty()) {
    log_.items.push_back({last_log_time_, {}, "", printable(line)});
  } else {
    log_.items.back().message += "\n" + printable(line);
  }
}

void Feed::fill(Source& source) {
  while (source.wanted && source.items.empty() && !source.drained) {
    source.query.to_the_end = last_pass_;
    const record::Excerpt excerpt = run_.excerpt(source.query);
    source.query.last_entries.reset();
    source.query.from = excerpt.next;
    source.drained = excerpt.at_end;
    for (const std::string_view line : lines_of(without_byte_order_mark(excerpt.lines))) {
      if (trimmed(line).empty()) continue;
      if (source.query.of_log) {
        add_log_line(redacted(line));
      } else if (auto row = parse_row(line)) {
        const double time = row->time;
        source.items.push_back({time, std::move(row)});
      } else {
        ++unreadable_lines_;
      }
    }
  }
}

std::optional<FeedItem> Feed::next() {
  fill(rows_);
  fill(log_);
  if (rows_.items.empty() && log_.items.empty()) {
    if (const std::uint64_t lines = std::exchange(unreadable_lines_, 0); lines > 0) {
      report("warning", "left out " + core::counted(lines, "line") +
                            " of metrics.jsonl that cannot be read as a row, or is over 32 MiB");
    }
    finished_ = last_pass_;
    // The last lines may have been written since they were looked for, so it takes one more pass.
    last_pass_ = last_pass_ || run_.has_ended();
    rows_.drained = log_.drained = finished_;
    return std::nullopt;
  }
  const bool row_first = log_.items.empty() || (!rows_.items.empty() &&
                                                rows_.items.front().time < log_.items.front().time);
  auto& items = (row_first ? rows_ : log_).items;
  FeedItem item = std::move(items.front());
  items.pop_front();
  return item;
}

}  // namespace gatherd::cli
