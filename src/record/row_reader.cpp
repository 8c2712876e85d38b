#include "record/row_reader.h"

#include <fmt/core.h>

#include <algorithm>

#include "os/chief_lock.h"
#include "proto/json.h"
#include "proto/reader.h"
#include "proto/text.h"
#include "proto/wire_limits.h"
#include "record/run_file.h"

namespace gatherd::record {
namespace {

constexpr std::size_t block_bytes = 256 * limits::kib;
constexpr std::size_t longest_line = 1024 * limits::mib;
constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";

}  // namespace

std::string rows_path(const std::string& dir) { return dir + "/metrics.jsonl"; }

std::optional<Value> parse_row(std::string_view line) {
  try {
    Value row = proto::parse_json(line);
    const proto::JsonFields fields(row);
    const bool sound = fields.number("time") >= 0 &&
                       fields.integer("attempt", 0, INT32_MAX - 1) >= 0 &&
                       fields.integer("step") >= 0 && fields.has("phase") &&
                       fields.has("metrics") && row.at("metrics").is<Dict>();
    return sound ? std::optional(std::move(row)) : std::nullopt;
  } catch (const proto::Malformed&) {
    return std::nullopt;
  }
}

RowReader::RowReader(std::string dir, const ReadOptions& options)
    : dir_(std::move(dir)), options_(options), ending_(!options.follow) {
  if (open()) {
    if (options_.last_lines) offset_ = start_of_last(*options_.last_lines);
  } else if (!options_.follow) {
    throw Error(
        fmt::format("\"{}\" is not a run directory: it has no metrics.jsonl", printable(dir_)));
  }
}

bool RowReader::open() {
  file_ = os::open_if_present(rows_path(dir_));
  if (file_) RunFile::read_unless_damaged(dir_);  // Refuses a later format.
  return static_cast<bool>(file_);
}

std::uint64_t RowReader::start_of_last(std::uint64_t lines) const {
  std::uint64_t line_ends = 0;
  for (std::uint64_t end = os::size_of(file_); end > 0;) {
    const std::uint64_t start = end - std::min<std::uint64_t>(end, block_bytes);
    const std::string block = os::read_at(file_, start, end - start);
    for (std::size_t i = block.size(); i-- > 0;) {
      if (block[i] == '\n' && line_ends++ == lines) return start + i + 1;
    }
    end = start;
  }
  return 0;
}

bool RowReader::read_more() {
  if (!file_ && !open()) return false;
  buffer_.erase(0, line_start_);
  searched_ = buffer_.size();
  line_start_ = 0;
  if (buffer_.size() > longest_line) {
    buffer_.clear();
    searched_ = 0;
  }
  const std::string block = os::read_at(file_, offset_, block_bytes);
  offset_ += block.size();
  buffer_ += block;
  return !block.empty();
}

bool RowReader::run_has_ended() {
  constexpr std::chrono::seconds time_to_restart{5};
  if (!file_ || os::has_chief(dir_)) {
    without_chief_since_.reset();
    return false;
  }
  const auto now = std::chrono::steady_clock::now();
  if (!without_chief_since_) without_chief_since_ = now;
  if (now - *without_chief_since_ > time_to_restart) return true;
  const auto run = RunFile::read_unless_damaged(dir_);
  if (!run) return false;
  return std::ranges::none_of(run->history.attempts, [](const auto& entry) {
    return entry.second.header.outcome == core::AttemptOutcome::running;
  });
}

std::optional<std::string_view> RowReader::next() {
  while (!finished_) {
    std::size_t end = buffer_.find('\n', searched_);
    if (end == std::string::npos) {
      if (read_more()) continue;
      if (!ending_) {
        // The last rows may have been written since the read, so it takes one more.
        ending_ = run_has_ended();
        if (!ending_) return std::nullopt;
        continue;
      }
      finished_ = true;
      end = buffer_.size();
    }
    std::string_view line = std::string_view(buffer_).substr(line_start_, end - line_start_);
    line_start_ = searched_ = end + 1;
    if (line.starts_with(byte_order_mark)) line.remove_prefix(byte_order_mark.size());
    if (line.ends_with('\r')) line.remove_suffix(1);
    if (!line.empty()) return line;
  }
  return std::nullopt;
}

}  // namespace gatherd::record
