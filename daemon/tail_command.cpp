#include <thread>

#include "base/json.h"
#include "base/row_format.h"
#include "daemon/commands.h"
#include "daemon/view/feed_text.h"

namespace gatherd::cli {
namespace {

std::string json_line_of(const FeedItem& item) {
  if (item.row) return line_of(*item.row);
  return to_json(Dict{{"time", item.time}, {"level", item.level}, {"message", item.message}}) +
         "\n";
}

}  // namespace

int execute(const TailCommand& command) {
  constexpr std::int64_t screenful = 20;
  Terminal terminal = Terminal::of_output();
  Feed::Options options{.rows = !command.log_only,
                        .log = command.log_only || !command.json,
                        .follow = !command.no_follow,
                        .last = command.last};
  if (!options.last && options.follow && terminal.is_interactive) options.last = screenful;
  ViewedRun run(command.run, options.follow);
  Feed feed(run, options);
  FeedText text;
  Output output;
  while (!feed.finished()) {
    while (auto item = feed.next()) {
      if (item->row && !command.keys.narrow(*item->row)) continue;
      output.print(command.json ? json_line_of(*item) : text.line_of(*item, terminal));
    }
    output.flush();
    if (!feed.finished()) std::this_thread::sleep_for(core::tick);
    terminal = Terminal::of_output();
  }
  return 0;
}

}  // namespace gatherd::cli
