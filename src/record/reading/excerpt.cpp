#include "record/reading/excerpt.h"

#include <algorithm>

#include "os/file.h"
#include "proto/wire_limits.h"
#include "record/paths.h"
#include "record/reading/line_breaks.h"

namespace gatherd::record {
namespace {

constexpr std::size_t excerpt_bytes = 256 * limits::kib;

/// The newest first. A rotation moves files to older names, so in this order none is missed.
std::vector<os::Descriptor> open_generations(const std::string& dir, bool of_log) {
  std::vector<os::Descriptor> files;
  for (int age = 0; age <= (of_log ? older_log_files : 0); ++age) {
    os::Descriptor file = os::open_if_present(of_log ? log_path(dir, age) : rows_path(dir));
    if (file && std::ranges::count(files, os::identity_of(file), os::identity_of) == 0)
      files.push_back(std::move(file));
  }
  return files;
}

/// A row starts with a brace, and an entry of the log, which may have several lines, with its date.
bool starts_entry(char first, bool of_log) {
  return of_log ? first >= '0' && first <= '9' : first == '{';
}

proto::FilePosition start_of_last(const std::vector<os::Descriptor>& files, std::int64_t entries,
                                  bool of_log) {
  const auto is_far_enough = [&](char first_of_line) {
    if (entries > 0 && starts_entry(first_of_line, of_log)) --entries;
    return entries == 0;
  };
  for (const os::Descriptor& file : files) {
    char following = '\0';
    for (std::uint64_t end = os::size_of(file); end > 0;) {
      const std::uint64_t start = end - std::min<std::uint64_t>(end, excerpt_bytes);
      const std::string block = os::read_at(file, start, end - start);
      for (std::size_t i = block.size(); i-- > 0; following = block[i]) {
        if ((block[i] == '\n' || block[i] == '\r') && is_far_enough(following))
          return {os::identity_of(file), start + i + 1};
      }
      end = start;
    }
    if (is_far_enough(following)) return {os::identity_of(file), 0};
  }
  return {};
}

Excerpt read_lines(const os::Descriptor& file, std::uint64_t offset, bool to_the_end) {
  constexpr std::size_t longest_line = 32 * limits::mib;
  Excerpt excerpt{.next = {os::identity_of(file), offset}};
  const std::uint64_t available = os::size_of(file) - offset;
  for (std::size_t size = excerpt_bytes;; size *= 2) {
    excerpt.lines = os::read_at(file, offset, std::min<std::uint64_t>(size, available));
    LineBreaks().unify(excerpt.lines);
    excerpt.at_end = available <= size;
    const std::size_t whole =
        excerpt.at_end && to_the_end ? excerpt.lines.size() : excerpt.lines.rfind('\n') + 1;
    if (whole == 0 && !excerpt.at_end && size < longest_line) continue;
    excerpt.next.offset += whole == 0 && !excerpt.at_end ? size : whole;
    excerpt.lines.resize(whole);
    return excerpt;
  }
}

}  // namespace

Dict Excerpt::to_dict() const {
  return {{"lines", Bytes(lines)},
          {"file", static_cast<std::int64_t>(next.file)},
          {"offset", next.offset},
          {"at_end", at_end},
          {"run_has_ended", run_has_ended}};
}

Excerpt Excerpt::from_report(const Value& report) {
  const auto number = [&](const char* key) {
    return static_cast<std::uint64_t>(report.at(key).as<std::int64_t>());
  };
  return {std::string(report.at("lines").as<Bytes>().view()),
          {number("file"), number("offset")},
          report.at("at_end").as<bool>(),
          report.at("run_has_ended").as<bool>()};
}

Excerpt read_excerpt(const std::string& dir, const proto::ExcerptQuery& query) {
  const std::vector<os::Descriptor> files = open_generations(dir, query.of_log);
  if (files.empty()) return {.next = query.from};
  proto::FilePosition from =
      query.last_entries ? start_of_last(files, *query.last_entries, query.of_log) : query.from;
  auto file = std::ranges::find(files, from.file, os::identity_of);
  if (file == files.end() || from.offset > os::size_of(*file)) {
    file = files.end() - 1;
    from.offset = 0;
  }
  const bool is_rotated = file != files.begin();
  Excerpt excerpt = read_lines(*file, from.offset, query.to_the_end || is_rotated);
  if (excerpt.at_end && is_rotated) {
    excerpt.next = {os::identity_of(*(file - 1)), 0};
    excerpt.at_end = false;
  }
  return excerpt;
}

}  // namespace gatherd::record
