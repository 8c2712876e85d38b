#include <thread>

#include "base/json.h"
#include "base/row_format.h"
#include "daemon/commands.h"
#include "daemon/view/feed_text.h"
#include "daemon/view/going_back_remarks.h"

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
  constexpr std::size_t items_at_once = 256;
  // Without the earlier rows, a rewind cannot be told from a lap. The chief's log still says it.
  std::optional<GoingBackRemarks> remarks;
  if (!command.json && !options.last) remarks.emplace(run.dir());
  FeedText text;
  Output output;
  while (!feed.finished()) {
    std::vector<FeedItem> items;
    do {
      items.clear();
      for (std::optional<FeedItem> item; items.size() < items_at_once && (item = feed.next());)
        items.push_back(std::move(*item));
      if (remarks) remarks->add_to(items);
      for (FeedItem& item : items) {
        if (item.row && !command.keys.narrow(*item.row)) continue;
        output.print(command.json ? json_line_of(item) : text.line_of(item, terminal));
      }
    } while (items.size() == items_at_once);
    output.flush();
    if (!feed.finished()) std::this_thread::sleep_for(core::tick);
    terminal = Terminal::of_output();
  }
  return 0;
}

}  // namespace gatherd::cli
