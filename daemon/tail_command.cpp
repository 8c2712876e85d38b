#include <fmt/core.h>
#include <unistd.h>

#include <filesystem>
#include <thread>

#include "daemon/commands.h"
#include "net/placement.h"
#include "os/process.h"
#include "proto/json.h"
#include "proto/text.h"
#include "record/row_reader.h"

namespace gatherd::cli {
namespace {

using namespace std::chrono_literals;

std::optional<std::string> newest_run() {
  std::optional<std::pair<std::filesystem::file_time_type, std::string>> newest;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(net::runs_root, error)) {
    const std::pair run(std::filesystem::last_write_time(record::rows_path(entry.path()), error),
                        entry.path().string());
    if (!error && (!newest || run > *newest)) newest = run;
  }
  return newest ? std::optional(newest->second) : std::nullopt;
}

std::string chosen_run(const TailCommand& command) {
  if (!command.dir.empty()) return command.dir;
  if (auto dir = os::variable("GATHERD_DIR")) return *dir;
  if (auto dir = newest_run()) return *dir;
  throw Error(fmt::format("there is no run in {}/; name its directory", net::runs_root));
}

std::string brief(const Value& value) {
  if (const auto* real = value.get_if<double>()) return fmt::format("{:.6g}", *real);
  if (const auto* text = value.get_if<std::string>()) return printable(*text);
  const auto* list = value.get_if<List>();
  if (list == nullptr) return proto::to_json(value);
  std::string text;
  for (const Value& item : *list) text += (text.empty() ? "" : ",") + brief(item);
  return "[" + clip(text, 120) + "]";
}

std::string as_text(const Value& row) {
  const proto::JsonFields fields(row);
  const auto seconds = static_cast<std::time_t>(std::min(fields.number("time"), 1e11));
  std::tm local{};
  localtime_r(&seconds, &local);
  std::string text = fmt::format("{:02}:{:02}:{:02} {} step {}", local.tm_hour, local.tm_min,
                                 local.tm_sec, brief(row.at("phase")), fields.integer("step"));
  for (const auto& [key, value] : fields.dict("metrics")) {
    text += fmt::format("  {}={}", brief(key), brief(value));
  }
  if (fields.integer("attempt") > 0)
    text += fmt::format("  (attempt {})", fields.integer("attempt"));
  if (fields.has("late")) text += "  (late)";
  for (const char* note : {"group", "missing", "nonfinite", "errors"}) {
    if (fields.has(note)) text += fmt::format("  ({}: {})", note, brief(row.at(note)));
  }
  return text;
}

}  // namespace

int execute(const TailCommand& command) {
  const std::string dir = chosen_run(command);
  record::RowReader reader(dir, {.follow = !command.no_follow, .last_lines = command.last_rows});
  if (!os::open_if_present(record::rows_path(dir))) {
    report("note", fmt::format("waiting for a run to begin in \"{}\"", printable(dir)));
  }
  std::string output;
  while (!reader.finished() || !output.empty()) {
    const auto line = reader.next();
    if (const auto row = line ? record::parse_row(*line) : std::nullopt) {
      output += (command.json ? proto::to_json(*row) : as_text(*row)) + "\n";
    }
    if (line && output.size() < 32768) continue;
    if (os::write_fully(STDOUT_FILENO, output) != output.size()) {
      if (errno == EPIPE) return 0;
      os::throw_failure("write the output", "");
    }
    output.clear();
    if (!line && !reader.finished()) std::this_thread::sleep_for(50ms);
  }
  return 0;
}

}  // namespace gatherd::cli
