#include "core/chief/diagnosis/bad_values.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/row_format.h"
#include "base/text.h"
#include "core/senders.h"

namespace gatherd::core {
namespace {

constexpr std::size_t most_spells = 64;
constexpr std::size_t most_findings_of_values = 4;
/// A loss scaler halves its scale at each overflow, and starts at 2^16.
constexpr int rows_that_last = 20;

/// `stats` and others put a suffix on the key.
const Value* value_under(const Dict& metrics, std::string_view key) {
  const auto* item = std::ranges::find_if(metrics, [&](const Dict::Item& metric) {
    const auto& name = metric.first.as<std::string>();
    return name.starts_with(key) && (name.size() == key.size() || name[key.size()] == '/');
  });
  return item != metrics.end() ? &item->second : nullptr;
}

}  // namespace

void BadValues::note_row(const Row& row) {
  ++rows_seen_;
  const Dict& bad = kind_ == Finding::Kind::diverged ? row.differs : row.nonfinite;
  if ((bad.empty() && spells_.empty()) || row.ranks == 0) return;
  if (!may_lie_behind(row)) end_spells(row, bad);
  for (const auto& [key, culprits] : bad) extend_spell(row, key.as<std::string>(), culprits);

  const bool lasts = std::ranges::any_of(spells_, [](const auto& s) { return s.second.counts; });
  if (lasts == (!findings_.empty() && findings_.back().is_fault)) return;
  if (lasts) {
    if (findings_.size() == most_findings_of_values) findings_.pop_back();
    findings_.push_back(finding_on_first_spell());
  } else {
    findings_.back().is_fault = false;
    findings_.back().text += fmt::format("; that was over by step {}", row.step);
  }
}

void BadValues::end_spells(const Row& row, const Dict& bad) {
  std::erase_if(spells_, [&](const auto& entry) {
    const auto& [phase, key] = entry.first;
    return phase == row.phase && bad.find(key) == nullptr &&
           value_under(row.metrics, key) != nullptr;
  });
}

void BadValues::extend_spell(const Row& row, const std::string& key, const Value& culprits) {
  const bool is_gradient = key.find("grad") != std::string::npos;
  // Per-layer keys must leave room for the loss.
  const bool has_room = spells_.size() < (is_gradient ? most_spells / 2 : most_spells);
  auto found = spells_.find({row.phase, key});
  if (found == spells_.end() && !has_room) return;
  const Value* value = row.metrics.find(key);
  const auto* real = value != nullptr ? value->get_if<double>() : nullptr;
  const bool is_nan = real != nullptr && std::isnan(*real);
  if (found == spells_.end()) {
    Spell spell{row.step, {}, rows_seen_, is_nan ? "NaN" : "non-finite"};
    for (const Value& culprit : culprits.as<List>()) {
      const auto rank = static_cast<Rank>(culprit.as<std::int64_t>());
      if (!is_guest(rank)) spell.ranks.push_back(rank);
    }
    if (spell.ranks.empty()) return;
    found = spells_.emplace(std::pair(row.phase, key), std::move(spell)).first;
  }
  Spell& spell = found->second;
  spell.counts = spell.counts || ++spell.rows >= rows_that_last ||
                 kind_ == Finding::Kind::diverged || (is_nan && !is_gradient);
}

Finding BadValues::finding_on_first_spell() const {
  const auto counting =
      std::ranges::find_if(spells_, [](const auto& s) { return s.second.counts; });
  // An overflow in a key that is seldom logged may be long past.
  const auto is_stale = [&](const Spell& spell) {
    return !spell.counts && spell.step + spell.rows + 1 < counting->second.step;
  };
  const auto& [name, spell] = *std::ranges::min_element(spells_, {}, [&](const auto& entry) {
    const Spell& one = entry.second;
    return std::tuple(is_stale(one), one.row_number, one.ranks.size(), !one.counts);
  });
  const bool is_everyone = roster_.size() > 1 && std::ssize(spell.ranks) == roster_.size();
  const std::string when = fmt::format("at step {} of phase {}", spell.step, quote(name.first));
  const std::string who = roster_.name(spell.ranks);
  const std::string text =
      kind_ == Finding::Kind::diverged
          ? fmt::format("{} began to differ {}, on {}{}", quote(name.second), when,
                        is_everyone ? "one of " : "", who)
          : fmt::format("{} became {} {}, on {}", quote(name.second), spell.what, when,
                        is_everyone ? "all ranks at once" : who);
  return {kind_, spell.ranks, spell.step, text, !is_everyone, true, name.second};
}

}  // namespace gatherd::core
