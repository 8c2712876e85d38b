#include "record/reading/line_reader.h"

#include <fmt/format.h>

#include "base/text.h"
#include "core/wording.h"
#include "os/chief_lock.h"
#include "os/directory.h"
#include "os/process.h"
#include "proto/wire_limits.h"

namespace gatherd::record {

LineReader::LineReader(std::string dir, bool follow)
    : dir_(std::move(dir)), end_(dir_), ending_(!follow) {
  if (!follow || os::open_if_present(rows_path(dir_))) require_run(dir_);
}

LineReader::LineReader(std::string dir, const Position& from, std::uint64_t end)
    : LineReader(std::move(dir)) {
  offset_ = from.offset;
  end_offset_ = std::max(end, offset_);
  line_number_ = from.lines;
  unreadable_lines_ = from.unreadable_lines;
  first_unreadable_ = from.first_unreadable;
  is_quiet_ = true;
}

LineReader::Position LineReader::position() const {
  const std::uint64_t offset = std::min(offset_ - buffer_.size() + line_start_, offset_);
  // What has no line break yet is counted again by the next reader.
  return {is_last_line_torn_ ? last_line_offset_ : offset, line_number_ - (finished_ ? 1 : 0),
          unreadable_lines_, first_unreadable_};
}

std::uint64_t LineReader::offset_of(std::string_view line) const {
  return offset_ - buffer_.size() + static_cast<std::uint64_t>(line.data() - buffer_.data());
}

bool LineReader::read_more() {
  constexpr std::size_t block_bytes = 256 * limits::kib;
  constexpr std::size_t longest_line = 1024 * limits::mib;
  if (!file_) {
    file_ = os::open_if_present(rows_path(dir_));
    if (!file_) return false;
    require_run(dir_);
  }
  buffer_.erase(0, line_start_);
  searched_ = buffer_.size();
  line_start_ = 0;
  if (buffer_.size() > longest_line) {
    buffer_.clear();
    searched_ = 0;
  }
  const std::size_t overlap = last_bytes_.size();
  const std::size_t wanted = std::min<std::uint64_t>(block_bytes, end_offset_ - offset_);
  const std::string block = os::read_at(file_, offset_ - overlap, overlap + wanted);
  is_rewritten_ = !block.starts_with(last_bytes_);
  if (is_rewritten_) return false;
  offset_ += block.size() - overlap;
  buffer_.append(block, overlap);
  breaks_.unify(buffer_, searched_);
  if (follows_) last_bytes_ = block.substr(block.size() - std::min(block.size(), limits::kib));
  return block.size() > overlap;
}

bool LineReader::follow_the_name() {
  const std::string path = rows_path(dir_);
  if (!file_ || (os::is_named(file_, path) && !is_rewritten_)) return false;
  os::Descriptor file = os::open_if_present(path);
  if (!file) return false;
  file_ = std::move(file);
  buffer_.clear();
  last_bytes_.clear();
  breaks_ = {};
  offset_ = line_start_ = searched_ = line_number_ = 0;
  // An editor may have changed that line, but not the time that it starts with.
  const std::string time = last_line_.substr(0, last_line_.find(','));
  LineReader search(dir_);
  while (const auto line = search.next()) {
    if (time.empty() || !line->starts_with(time)) continue;
    offset_ = search.offset_of(*line) + line->size();
    line_number_ = search.line_number_ - 1;
  }
  return true;
}

std::optional<std::string_view> LineReader::next() {
  while (!finished_) {
    std::size_t end = buffer_.find('\n', searched_);
    if (end == std::string::npos) {
      if (read_more() || (follows_ && follow_the_name())) continue;
      if (!ending_) {
        // The last rows may have been written since the read, so it takes one more.
        ending_ = end_.has_come();
        if (ending_) continue;
        break;
      }
      last_line_offset_ = position().offset;
      finished_ = true;
      end = buffer_.size();
    }
    std::string_view line = std::string_view(buffer_).substr(line_start_, end - line_start_);
    line_start_ = searched_ = end + 1;
    ++line_number_;
    line = trimmed(without_byte_order_mark(line));
    if (line.empty()) continue;
    if (follows_) last_line_ = line;
    return line;
  }
  tell_of_unreadable_lines();
  return std::nullopt;
}

std::optional<Row> LineReader::row_of(std::string_view line) {
  std::optional<Row> row = parse_row(line);
  note_unreadable(row ? 0 : 1, line_number_, line_number_);
  return row;
}

void LineReader::note_unreadable(std::uint64_t count, std::uint64_t first, std::uint64_t last) {
  is_last_line_torn_ = count > 0 && finished_ && last == line_number_;
  // The last line of a live run may be only half written.
  if (is_last_line_torn_ && (is_quiet_ || os::has_chief(dir_))) --count;
  if (unreadable_lines_ == 0) first_unreadable_ = first;
  unreadable_lines_ += count;
  if (finished_) tell_of_unreadable_lines();
}

void LineReader::tell_of_unreadable_lines() {
  if (unreadable_lines_ == 0 || is_quiet_) return;
  const std::uint64_t lines = std::exchange(unreadable_lines_, 0);
  os::warn(fmt::format("left out {} of \"{}\" that cannot be read as a row, first line {}",
                       core::counted(lines, "line"),
                       printable(os::PinnedDirectory::shown(rows_path(dir_))), first_unreadable_));
}

}  // namespace gatherd::record
