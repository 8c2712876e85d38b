#include "record/incidents.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "base/malformed.h"
#include "base/secrets.h"
#include "os/file.h"
#include "proto/wire_limits.h"

namespace gatherd::record {
namespace {

std::string ending_for(core::AttemptNumber attempt) {
  return fmt::format("-attempt-{}.json", attempt);
}

/// The oldest first.
std::vector<std::string> incident_paths(const std::string& dir) {
  std::vector<std::string> paths;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(dir + "/incidents", ignored)) {
    const std::string name = entry.path().filename();
    if (name.find("-attempt-") == name.find_first_not_of("0123456789") && name.ends_with(".json"))
      paths.push_back(entry.path());
  }
  std::ranges::sort(paths);
  return paths;
}

std::vector<core::StackSurvey::Answer> stacks_in_incident(std::string_view text) {
  const Value content = parse_json(text);
  std::vector<core::StackSurvey::Answer> answers;
  for (const Value& item : JsonFields(content).list("stacks")) {
    const JsonFields fields(item);
    const bool is_known = fields.has("stack");
    answers.push_back({{}, is_known, redacted(fields.text(is_known ? "stack" : "problem"))});
    for (const Value& number : fields.list("ranks")) {
      const auto* rank = number.get_if<std::int64_t>();
      if (rank == nullptr || *rank < 0 || *rank >= limits::world_size)
        throw Malformed("a stack belongs to no rank");
      answers.back().ranks.push_back(static_cast<Rank>(*rank));
    }
  }
  return answers;
}

}  // namespace

void save_incident(const std::string& dir, const core::RecordUpdate::Incident& incident) {
  constexpr std::size_t most_kept = 32;
  constexpr std::size_t first_kept = 8;
  os::make_directories(dir + "/incidents");
  const std::string path = fmt::format("{}/incidents/{:013.0f}{}", dir, incident.time * 1000,
                                       ending_for(incident.attempt));
  os::replace_file_for_good(path, incident.json);
  std::vector<std::string> others = incident_paths(dir);
  std::erase(others, path);
  std::error_code ignored;
  for (std::size_t i = first_kept; i + most_kept <= others.size() + first_kept; ++i)
    std::filesystem::remove(others[i], ignored);
}

std::optional<std::vector<core::StackSurvey::Answer>> saved_stacks(const std::string& dir,
                                                                   core::AttemptNumber attempt) {
  std::vector<std::string> paths = incident_paths(dir);
  std::erase_if(paths, [&](const auto& path) { return !path.ends_with(ending_for(attempt)); });
  if (paths.empty()) return std::nullopt;
  try {
    return stacks_in_incident(os::read_file(paths.back(), 64 * limits::mib).value_or(""));
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace gatherd::record
