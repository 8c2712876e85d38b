#include <fmt/format.h>

#include <algorithm>

#include "base/json.h"
#include "base/text.h"
#include "daemon/commands.h"
#include "daemon/view/terminal.h"
#include "record/reading/time_account.h"

namespace gatherd::cli {
namespace {

std::string clock_text(double seconds) {
  if (seconds < 600) return fmt::format("{:.1f} s", seconds);
  return seconds < 36'000 ? fmt::format("{:.0f} min", seconds / 60)
                          : fmt::format("{:.1f} h", seconds / 3600);
}

/// The costliest line of code that is of this kind, or nothing.
std::string place_of(const List& places, const Value& kind) {
  const auto place =
      std::ranges::find_if(places, [&](const Value& one) { return one.at("kind") == kind; });
  if (place == places.end()) return {};
  const JsonFields fields(*place);
  return printable(fmt::format("{} at {}:{}, most on rank {}", fields.text("function"),
                               fields.text("file"), fields.integer("line", INT64_MIN),
                               fields.integer("slowest_rank")));
}

std::string table_of(const Value& account, const Terminal& terminal) {
  const JsonFields fields(account);
  const double seconds = fields.number("seconds");
  const List& places = fields.list("places");
  std::vector<Dict::Item> kinds(fields.dict("spent").begin(), fields.dict("spent").end());
  std::erase_if(kinds, [](const Dict::Item& kind) { return kind.second.number() < 0.05; });
  std::ranges::stable_sort(kinds, std::greater(), [](const Dict::Item& kind) {
    return std::pair(kind.first != "training", kind.second.number());
  });
  std::string text = fmt::format("{:.0f}% of {} went to training", 100 * fields.number("goodput"),
                                 clock_text(seconds));
  if (!kinds.empty() && kinds[0].first != "training") {
    const std::string place = place_of(places, kinds[0].first);
    text = fmt::format("The largest loss is {}: {}{}. {}", kinds[0].first.as<std::string>(),
                       clock_text(kinds[0].second.number()), place.empty() ? "" : " in " + place,
                       text);
  }
  text = terminal.paint(Colour::bold, terminal.wrap(text + ".", 2)) + "\n\n";
  for (const auto& [kind, spent] : kinds) {
    std::string line = fmt::format("{:<10} {:>9} {:>4.0f}%  {}", kind.as<std::string>(),
                                   clock_text(spent.number()), 100 * spent.number() / seconds,
                                   place_of(places, kind));
    line.erase(line.find_last_not_of(' ') + 1);
    text += cut_to(line, terminal.columns) + "\n";
  }
  return text;
}

}  // namespace

int execute(const TimeCommand& command) {
  const std::string dir = required_directory(command.dir);
  record::require_run(dir);
  const Value account = record::time_account(dir, record::redone_work(dir));
  Output output;
  output.print(command.json ? to_json(account) + "\n" : table_of(account, Terminal::of_output()));
  output.flush();
  return 0;
}

}  // namespace gatherd::cli
