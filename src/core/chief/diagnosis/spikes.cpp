#include "core/chief/diagnosis/spikes.h"

#include <fmt/format.h>

#include "base/row_format.h"
#include "base/text.h"
#include "core/senders.h"

namespace gatherd::core {

void Spikes::History::add(std::int64_t step, Range values) {
  constexpr std::int64_t rows_per_block = 100;
  if (rows++ % rows_per_block == 0) blocks = {Range{}, blocks[0]};
  blocks[0] = {std::min(blocks[0].low, values.low), std::max(blocks[0].high, values.high)};
  last_step = step;
}

Spikes::Range Spikes::History::recent() const {
  return {std::min(blocks[0].low, blocks[1].low), std::max(blocks[0].high, blocks[1].high)};
}

std::optional<Spikes::Range> Spikes::History::usual() const {
  const auto [low, high] = recent();
  // A term that was zero so far may have been switched on.
  if (rows < 5 || (low == 0 && high == 0)) return std::nullopt;
  // The fewer values it has seen, the less their range says.
  const double widths = (8 + (500 / static_cast<double>(rows))) * (high - low);
  return Range{low - std::max(widths, std::abs(low)), high + std::max(widths, std::abs(high))};
}

void Spikes::note_row(const Row& row) {
  constexpr std::size_t most_watched = 256;
  constexpr std::size_t most_spikes = 4;
  if (row.extremes.empty() || row.group || row.ranks == 0 || may_lie_behind(row)) return;
  std::optional<Finding> spike;
  for (const auto& [name, extremes] : row.extremes) {
    const auto& key = name.as<std::string>();
    const auto phase = phases_.find(row.phase);
    if (phase == phases_.end() || !phase->second.contains(key)) {
      if (watched_ == most_watched || key.find("scale") != std::string::npos) continue;
      ++watched_;
    }
    History& history = phases_[row.phase][key];
    if (row.step <= history.last_step) history = {};
    // In the order of `Extremes`: min, min_rank, max, max_rank.
    const Dict::Item* fields = extremes.as<Dict>().begin();
    const Range values{fields[0].second.number(), fields[2].second.number()};
    if (!std::isfinite(values.low) || !std::isfinite(values.high)) continue;
    if (const auto usual = history.usual();
        usual && rows_muted_ == 0 && (values.low < usual->low || values.high > usual->high)) {
      auto found = judge(row, key, extremes, history);
      if (found && (!spike || found->ranks.size() < spike->ranks.size())) spike = std::move(found);
    }
    history.add(row.step, values);
  }
  rows_muted_ = spike ? 50 : std::max(rows_muted_ - 1, 0);
  if (!spike) return;
  if (findings_.size() == most_spikes) findings_.erase(findings_.begin() + 1);
  findings_.push_back(std::move(*spike));
}

std::optional<Finding> Spikes::judge(const Row& row, const std::string& key, const Value& extremes,
                                     const History& history) const {
  const Range usual = history.usual().value_or(Range{});
  const Range recent = history.recent();
  const bool is_up = extremes.at("max").number() > usual.high;
  const double value = extremes.at(is_up ? "max" : "min").number();
  const double calmest = extremes.at(is_up ? "min" : "max").number();
  const auto rank = static_cast<Rank>(extremes.at(is_up ? "max_rank" : "min_rank").number());
  if (is_guest(rank)) return std::nullopt;
  // Also a key that one rank logs for all, such as a loss that was averaged already.
  const bool is_everyone = roster_.size() > 1 && (calmest > usual.high || calmest < usual.low);
  return Finding{.kind = Finding::Kind::spike,
                 .ranks = is_everyone ? roster_.all() : Ranks{rank},
                 .step = row.step,
                 .text = fmt::format("{} jumped to {:.5g} at step {} of phase {}, on {}; it had "
                                     "been from {:.4g} to {:.4g}",
                                     quote(key), value, row.step, quote(row.phase),
                                     is_everyone ? "every rank that logs it" : roster_.name(rank),
                                     recent.low, recent.high),
                 .is_certain = !is_everyone,
                 .is_fault = false,
                 .key = key};
}

}  // namespace gatherd::core
