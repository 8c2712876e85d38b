#include "daemon/view/rank_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "base/json.h"
#include "base/text.h"
#include "core/rarest_first.h"
#include "core/wording.h"

namespace gatherd::cli {
namespace {

constexpr std::size_t most_table_lines = 16;

struct RankFacts {
  Rank rank;
  std::string state;
  std::string host;
  std::int64_t pid;
  /// In the phase that has come furthest, or -1.
  std::int64_t step;
  /// -1 if it has made no call.
  double age;
  std::uint64_t drops;
  std::string call;
  bool failed;
};

using Alike = std::vector<const RankFacts*>;
using Cells = std::array<std::string, 8>;

RankFacts facts_of(const Value& object) {
  const JsonFields fields(object);
  std::int64_t step = -1;
  for (const auto& [phase, last] : fields.dict("last_steps"))
    step = std::max(step, last.as<std::int64_t>());
  return {.rank = static_cast<Rank>(fields.integer("rank", 0, INT32_MAX)),
          .state = printable(fields.text("state")),
          .host = printable(fields.text("host")),
          .pid = fields.has("pid") ? fields.integer("pid") : 0,
          .step = step,
          .age = fields.has("last_call_age") ? fields.number("last_call_age") : -1,
          .drops = static_cast<std::uint64_t>(fields.integer("dropped_calls")) +
                   static_cast<std::uint64_t>(fields.integer("skipped_values")),
          .call = printable(fields.text("last_call")),
          .failed = fields.has("failure")};
}

template <class Likeness>
std::vector<Alike> grouped_by(const std::vector<RankFacts>& ranks, Likeness likeness) {
  std::map<std::string, Alike> by_likeness;
  for (const RankFacts& rank : ranks)
    by_likeness[fmt::format("{} {} {} {}", rank.state, rank.failed, rank.drops > 0, likeness(rank))]
        .push_back(&rank);
  // A status lists its ranks in order, so the pointers sort as the ranks do.
  return core::rarest_first(std::move(by_likeness));
}

std::vector<Alike> grouped(const std::vector<RankFacts>& ranks) {
  if (ranks.size() <= most_table_lines)
    return grouped_by(ranks, [](const RankFacts& rank) { return rank.rank; });
  // The heartbeats of a job that runs catch its ranks at all sorts of places, which mean nothing.
  constexpr double moving = 3;
  const auto place = [](const RankFacts& rank) {
    return fmt::format("{} {}", rank.step, rank.call);
  };
  std::vector<Alike> groups = grouped_by(ranks, place);
  if (groups.size() <= 4) return groups;
  groups = grouped_by(ranks,
                      [&](const RankFacts& rank) { return rank.age < moving ? "" : place(rank); });
  if (groups.size() <= most_table_lines) return groups;
  return grouped_by(ranks, [](const RankFacts& rank) { return rank.age < moving; });
}

std::string age_text(double seconds) {
  if (seconds < 0) return "-";
  if (seconds < 600) return fmt::format("{:.{}f} s", seconds, seconds < 10 ? 1 : 0);
  return seconds < 36000 ? fmt::format("{:.0f} min", seconds / 60)
                         : fmt::format("{:.0f} h", seconds / 3600);
}

Cells cells_of(const Alike& alike) {
  const RankFacts& first = *alike[0];
  Ranks ranks;
  std::set<std::string_view> hosts;
  std::uint64_t drops = 0;
  bool same_call = true;
  for (const RankFacts* rank : alike) {
    ranks.push_back(rank->rank);
    hosts.insert(rank->host);
    drops += rank->drops;
    same_call = same_call && rank->call == first.call;
  }
  const auto [behind, ahead] = std::ranges::minmax(alike, {}, &RankFacts::step);
  std::string steps =
      ahead->step < 0 ? "-" : std::to_string(std::max<std::int64_t>(behind->step, 0));
  if (behind->step != ahead->step) steps += fmt::format("-{}", ahead->step);
  const std::string listed = core::ranks_text(ranks);
  const auto or_dash = [](const std::string& text) { return text.empty() ? "-" : text; };
  return {listed.substr(listed.find(' ') + 1),
          first.state,
          hosts.size() > 1 ? core::counted(hosts.size(), "host") : or_dash(first.host),
          alike.size() > 1 || first.pid == 0 ? "-" : std::to_string(first.pid),
          steps,
          std::to_string(drops),
          age_text(std::ranges::max(alike, {}, &RankFacts::age)->age),
          same_call ? or_dash(first.call) : "various"};
}

Colour colour_of(const RankFacts& rank) {
  if (rank.failed || rank.state == "lost" || rank.state == "silent") return Colour::red;
  if (rank.state == "running") return Colour::green;
  return rank.state == "left" ? Colour::plain : Colour::yellow;
}

}  // namespace

std::string rank_table(const List& ranks, const Terminal& terminal) {
  if (ranks.empty()) return {};
  std::vector<RankFacts> facts;
  for (const Value& rank : ranks) facts.push_back(facts_of(rank));
  const std::vector<Alike> groups = grouped(facts);
  std::vector<Cells> lines = {
      {"RANK", "STATE", "HOST", "PID", "STEP", "DROPS", "AGE", "LAST CALL"}};
  std::array<std::size_t, std::tuple_size_v<Cells>> widths{};
  for (const Alike& alike : groups) lines.push_back(cells_of(alike));
  for (Cells& cells : lines) {
    cells[0] = cut_to(cells[0], terminal.is_interactive ? terminal.columns / 5 : 60);
    cells[2] = cut_to(cells[2], terminal.columns / 6);
    for (std::size_t i = 0; i < cells.size(); ++i)
      widths[i] = std::max(widths[i], width_of(cells[i]));
  }
  std::string text;
  for (std::size_t line = 0; line < lines.size(); ++line) {
    std::size_t used = 0;
    for (std::size_t i = 0; i < widths.size(); ++i) {
      const std::string& cell = lines[line][i];
      const bool is_last = i + 1 == widths.size();
      std::string shown = (i < 3 ? padded(cell, widths[i]) : right_aligned(cell, widths[i])) + "  ";
      if (is_last) shown = cut_to(cell, terminal.columns - std::min(used, terminal.columns));
      used += widths[i] + 2;
      const Colour own = i == 1 && line > 0 ? colour_of(*groups[line - 1][0]) : Colour::plain;
      text += terminal.paint(line == 0 ? Colour::faint : own, shown);
    }
    text += "\n";
  }
  return text;
}

}  // namespace gatherd::cli
