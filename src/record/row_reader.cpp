#include "record/row_reader.h"

#include "core/wording.h"
#include "proto/json.h"
#include "proto/reader.h"
#include "proto/text.h"
#include "proto/wire_limits.h"

namespace gatherd::record {

std::optional<Value> parse_row(std::string_view line) {
  try {
    Value row = proto::parse_json(line);
    const proto::JsonFields fields(row);
    const bool sound =
        fields.number("time") >= 0 && fields.integer("attempt", 0, INT32_MAX - 1) >= 0 &&
        fields.integer("step") >= 0 && fields.has("phase") && row.at("phase").is<std::string>() &&
        fields.has("metrics") && row.at("metrics").is<Dict>();
    return sound ? std::optional(std::move(row)) : std::nullopt;
  } catch (const proto::Malformed&) {
    return std::nullopt;
  }
}

std::optional<double> scalar_of(const Value& metric) {
  if (const auto* real = metric.get_if<double>()) return *real;
  if (metric.is<std::int64_t>() || metric.is<bool>()) return metric.number();
  return proto::nonfinite_named(metric);
}

const Dict& texts_of(const Dict& row) {
  static const Dict& nothing = *new Dict;
  const Value* texts = row.find("text");
  return texts != nullptr && texts->is<Dict>() ? texts->as<Dict>() : nothing;
}

std::string group_label(const Dict& row) {
  const Value* found = row.find("group");
  if (found == nullptr || !found->is<Dict>()) return {};
  std::string label;
  Ranks members;
  for (const auto& [key, value] : found->as<Dict>()) {
    if (key == "name" && value.is<std::string>()) label = value.as<std::string>();
    if (key != "ranks" || !value.is<List>()) continue;
    for (const Value& rank : value.as<List>()) {
      if (rank.is<std::int64_t>())
        members.push_back(static_cast<Rank>(rank.as<std::int64_t>() % limits::world_size));
    }
  }
  if (members.empty()) return label;
  return label + (label.empty() ? "" : " of ") + core::ranks_text(members);
}

std::string series_prefix(const Dict& row) {
  const std::string group = group_label(row);
  return row.at("phase").as<std::string>() + (group.empty() ? "/" : "/" + group + "/");
}

RowReader::RowReader(std::string dir, bool follow)
    : dir_(std::move(dir)), end_(dir_), ending_(!follow) {
  if (!follow || os::open_if_present(rows_path(dir_))) require_run(dir_);
}

std::uint64_t RowReader::offset_of(std::string_view line) const {
  return offset_ - buffer_.size() + static_cast<std::uint64_t>(line.data() - buffer_.data());
}

bool RowReader::read_more() {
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
  const std::string block = os::read_at(file_, offset_, block_bytes);
  offset_ += block.size();
  buffer_ += block;
  return !block.empty();
}

std::optional<std::string_view> RowReader::next() {
  while (!finished_) {
    std::size_t end = buffer_.find('\n', searched_);
    if (end == std::string::npos) {
      if (read_more()) continue;
      if (!ending_) {
        // The last rows may have been written since the read, so it takes one more.
        ending_ = end_.has_come();
        if (!ending_) return std::nullopt;
        continue;
      }
      finished_ = true;
      end = buffer_.size();
    }
    std::string_view line = std::string_view(buffer_).substr(line_start_, end - line_start_);
    line_start_ = searched_ = end + 1;
    line = trimmed(without_byte_order_mark(line));
    if (!line.empty()) return line;
  }
  return std::nullopt;
}

}  // namespace gatherd::record
