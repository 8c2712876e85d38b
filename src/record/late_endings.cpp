#include "record/late_endings.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <thread>

#include "core/chief/diagnosis/announcer.h"
#include "os/chief_lock.h"
#include "os/process.h"
#include "proto/control_codec.h"
#include "proto/wire_limits.h"

namespace gatherd::record {
namespace {

/// Each reader of the run opens these files. From this rank on, only an error of its own gets one.
constexpr Rank most_victims_saved = 1024;
constexpr std::size_t most_endings_read = 4096;

std::string endings_folder(const std::string& dir) { return dir + "/endings"; }
std::string ending_prefix(core::AttemptNumber attempt) {
  return fmt::format("attempt-{}-rank-", attempt);
}

std::vector<std::filesystem::path> ending_paths(const std::string& dir) {
  std::vector<std::filesystem::path> paths;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(endings_folder(dir), ignored)) {
    if (entry.path().extension() == ".json" && paths.size() < most_endings_read)
      paths.push_back(entry.path());
  }
  return paths;
}

std::optional<core::LateEnding> read_ending(const std::string& path) try {
  const Value content = parse_json(os::read_file(path, 64 * limits::kib).value_or(""));
  const JsonFields fields(content);
  const auto size = static_cast<Rank>(fields.integer("world_size", 1, limits::world_size));
  core::LateEnding late{
      .attempt = static_cast<core::AttemptNumber>(fields.integer("attempt", 0, INT32_MAX - 1)),
      .job = fields.text("job"),
      .world_size = size,
      .rank = static_cast<Rank>(fields.integer("rank", 0, size - 1)),
      .incarnation = fields.text("incarnation"),
      .time = static_cast<double>(fields.integer("time_us")) / 1e6,
      .dropped_calls = static_cast<std::uint64_t>(fields.integer("dropped_calls")),
      .may_lack_last_calls = fields.flag("may_lack_last_calls")};
  proto::from_json_text(to_json(fields.dict("goodbye")), late.goodbye);
  return late;
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace

void save_late_ending(const std::string& dir, const core::LateEnding& ending) {
  using Facts = proto::ErrorFacts;
  const Facts::Origin origin = ending.goodbye.facts.origin;
  const bool is_victim = origin == Facts::Origin::peer || origin == Facts::Origin::stop;
  if (is_victim && ending.rank >= most_victims_saved) return;
  if (!os::open_if_present(run_file_path(dir))) return;
  os::make_directories(endings_folder(dir));
  const Dict object{{"attempt", ending.attempt},
                    {"job", ending.job},
                    {"world_size", ending.world_size},
                    {"rank", ending.rank},
                    {"incarnation", ending.incarnation},
                    {"time_us", static_cast<std::int64_t>(ending.time * 1e6)},
                    {"dropped_calls", ending.dropped_calls},
                    {"may_lack_last_calls", ending.may_lack_last_calls},
                    {"goodbye", parse_json(proto::to_json_text(ending.goodbye))}};
  os::replace_file(fmt::format("{}/{}{}{}.json", endings_folder(dir), ending_prefix(ending.attempt),
                               ending.rank, ending.incarnation.empty() ? "-exit" : ""),
                   to_json(object) + "\n");
}

void apply_late_endings(const std::string& dir, RunFile& file) {
  std::map<core::AttemptNumber, std::vector<core::LateEnding>> by_attempt;
  for (const auto& path : ending_paths(dir)) {
    if (auto late = read_ending(path)) by_attempt[late->attempt].push_back(std::move(*late));
  }
  auto& attempts = file.history.attempts;
  for (auto& [number, endings] : by_attempt) {
    const core::LateEnding first = std::ranges::min(endings, {}, &core::LateEnding::time);
    const core::AttemptNumber next = attempts.empty() ? 0 : attempts.rbegin()->first + 1;
    // A launch of which no rank has connected.
    if (number == next && first.incarnation.empty()) {
      attempts[number] = {{.number = number, .job = first.job, .world_size = first.world_size},
                          std::vector<core::SeatRecord>(first.world_size)};
      file.periods[number].started = first.time;
    }
    const auto attempt = attempts.find(number);
    if (attempt == attempts.end()) continue;
    const core::AttemptHeader before = attempt->second.header;
    core::amend(attempt->second, std::move(endings));
    const std::string real_dir = os::real_path(dir);
    core::Effects told;
    core::Announcer(real_dir, told).announce({}, before, attempt->second.header.findings);
    std::ranges::move(told.announcements, std::back_inserter(file.unannounced));
    std::optional<double>& ended = file.periods[number].ended;
    if (!ended && attempt->second.header.outcome != core::AttemptOutcome::running)
      ended = first.time;
  }
}

bool has_late_endings(const std::string& dir, core::AttemptNumber attempt) {
  return std::ranges::any_of(ending_paths(dir), [&](const std::filesystem::path& path) {
    return path.filename().string().starts_with(ending_prefix(attempt));
  });
}

std::vector<std::string> fold_late_endings(const std::string& dir) {
  const auto paths = ending_paths(dir);
  auto file = paths.empty() ? std::nullopt : RunFile::read_unless_damaged(dir);
  if (!file || file->history.attempts.empty()) return {};
  os::replace_file_for_good(run_file_path(dir), file->text());
  // The newest attempt may get more, and its verdict then needs them all.
  const std::string newest = ending_prefix(file->history.attempts.rbegin()->first);
  std::error_code ignored;
  for (const auto& path : paths) {
    if (!path.filename().string().starts_with(newest)) std::filesystem::remove(path, ignored);
  }
  return std::move(file->unannounced);
}

std::vector<std::string> fold_late_endings_if_unserved(const std::string& dir,
                                                       core::Duration patience) {
  if (ending_paths(dir).empty()) return {};
  for (const core::Time limit = os::now() + patience;;
       std::this_thread::sleep_for(core::tick / 5)) {
    if (const os::Descriptor lock = os::try_chief_lock(dir)) return fold_late_endings(dir);
    if (os::now() >= limit) return {};
  }
}

}  // namespace gatherd::record
