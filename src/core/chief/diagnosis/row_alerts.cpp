#include "core/chief/diagnosis/row_alerts.h"

#include <fmt/format.h>

#include <cmath>

#include "base/text.h"

namespace gatherd::core {
namespace {

/// An array or `stats` does not show which of the two it held.
std::string_view kind_of_nonfinite(const Value* value) {
  const auto* real = value != nullptr ? value->get_if<double>() : nullptr;
  if (real == nullptr) return "NaN or infinite";
  return std::isnan(*real) ? "NaN" : "infinite";
}

}  // namespace

void RowAlerts::note_row(Time now, const Row& row) {
  constexpr std::size_t most_told = 200;
  const auto tell_once = [&](const Value& key, std::string_view kind, const Value& culprits) {
    if (told_.size() == most_told || !told_.emplace(key.as<std::string>(), kind).second) return;
    Ranks ranks;
    for (const Value& rank : culprits.as<List>())
      ranks.push_back(static_cast<Rank>(rank.as<std::int64_t>()));
    std::string text = fmt::format("{} is {} for the first time, at step {} of phase {}, on {}",
                                   quote(key.as<std::string>()), kind, row.step, quote(row.phase),
                                   roster_.name(ranks));
    value_lines_.say(now, Severity::warning, std::move(text), out_);
  };
  for (const auto& [key, culprits] : row.differs) tell_once(key, "not the same", culprits);
  for (const auto& [key, culprits] : row.nonfinite) {
    if (told_.size() == most_told) return;
    tell_once(key, kind_of_nonfinite(row.metrics.find(key)), culprits);
  }
}

std::vector<Stragglers::Straggler> RowAlerts::note_timers(Time now,
                                                          const std::vector<SectionTimes>& timers) {
  std::vector<Stragglers::Straggler> found = stragglers_.observe(timers);
  for (const Stragglers::Straggler& straggler : found)
    straggler_lines_.say(now, Severity::warning, describe(straggler), out_);
  return found;
}

std::string RowAlerts::describe(const Stragglers::Straggler& straggler) const {
  return fmt::format(
      "{} is a straggler: it stays slower in {}, at {:.1f} ms against its peers' {:.1f} ms",
      roster_.name(straggler.rank), quote(straggler.section), 1000 * straggler.own,
      1000 * straggler.peers);
}

}  // namespace gatherd::core
