#include <fmt/format.h>

#include <thread>

#include "base/json.h"
#include "base/text.h"
#include "daemon/commands.h"
#include "daemon/view/feed.h"
#include "daemon/view/sparklines.h"
#include "daemon/view/status_text.h"
#include "os/process.h"
#include "record/reading/recorded_status.h"

namespace gatherd::cli {
namespace {

int verdict_on(const Value& status) {
  constexpr int unhealthy = 3;
  return status.at("healthy") == true ? 0 : unhealthy;
}

/// On a terminal it replaces the last frame, without clearing the screen, which would flicker.
std::string frame_of(const Value& status, Sparklines& curves) {
  constexpr std::size_t fewest_curves = 4;
  const Terminal terminal = Terminal::of_output();
  const std::string head = status_text(status, terminal);
  if (!terminal.is_interactive) return head + "\n" + curves.text(terminal, SIZE_MAX) + "\n";
  std::vector<std::string_view> lines = lines_of(head);
  lines.resize(std::min(lines.size(), terminal.lines - fewest_curves - 2));
  lines.emplace_back();
  const std::string sparklines = curves.text(terminal, terminal.lines - lines.size() - 1);
  for (const std::string_view line : lines_of(sparklines)) lines.push_back(line);
  std::string frame = "\x1b[H";
  for (const std::string_view line : lines) frame.append("\x1b[2K").append(line).append("\n");
  return frame + "\x1b[J";
}

int watch(const StatusCommand& command, ViewedRun& run) {
  using namespace std::chrono_literals;
  Feed feed(run, {.log = false, .follow = true, .last = Sparklines::points});
  Sparklines curves;
  Output output;
  Value status;
  for (core::Time next_frame;; std::this_thread::sleep_for(2 * core::tick)) {
    while (auto item = feed.next()) {
      if (auto& row = item->row; row && command.keys.narrow(*row)) curves.add(*row);
      if (!status.is<None>() && os::now() >= next_frame) break;
    }
    if (os::now() < next_frame && !feed.finished()) continue;
    status = run.status(false);
    output.print(command.json ? to_json(status) + "\n" : frame_of(status, curves));
    output.flush();
    if (feed.finished()) return verdict_on(status);
    next_frame = os::now() + 1s;
  }
}

/// As `sbatch --exclude` takes them. Slurm knows a node by its name up to the first dot.
int print_bad_hosts(const std::string& dir) {
  constexpr std::string_view plain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-";
  record::require_run(dir);
  std::set<std::string> names;
  for (const std::string& host : record::bad_hosts(dir)) {
    const std::string name = host.substr(0, host.find('.'));
    if (!name.empty() && name.find_first_not_of(plain) == std::string::npos) {
      names.insert(name);
    } else {
      report("warning", fmt::format("left out {}, which is no name of a node", quote(host)));
    }
  }
  Output output;
  if (!names.empty()) output.print(fmt::format("{}\n", fmt::join(names, ",")));
  output.flush();
  return 0;
}

}  // namespace

int execute(const StatusCommand& command) {
  if (command.bad_hosts) return print_bad_hosts(required_directory(command.run.dir));
  ViewedRun run(command.run, command.watch);
  if (command.watch) return watch(command, run);
  const Value status = run.status(command.stacks);
  Output output;
  output.print(command.json ? to_json(status) + "\n" : status_text(status, Terminal::of_output()));
  output.flush();
  if (command.stacks && status.as<Dict>().find("stacks") == nullptr)
    report("note", "there are no stacks: no chief answers, and this attempt has had no incident");
  return verdict_on(status);
}

}  // namespace gatherd::cli
