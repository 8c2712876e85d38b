#include "core/wording.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/senders.h"

namespace gatherd::core {

std::string ranks_text(const Ranks& ranks, std::size_t longest) {
  if (std::ranges::any_of(ranks, is_guest)) {
    Ranks real = ranks;
    const std::string guests = std::erase_if(real, is_guest) == 1 ? "a guest" : "guests";
    return real.empty() ? guests : ranks_text(real, longest) + " and " + guests;
  }
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (std::size_t first = 0; first < ranks.size();) {
    if (text.size() > longest) return text + fmt::format(" and {} more", ranks.size() - first);
    std::size_t last = first;
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    if (last == first + 1) last = first;
    text += fmt::format("{}{}", first > 0 ? ", " : "", ranks[first]);
    if (last > first) text += fmt::format("-{}", ranks[last]);
    first = last + 1;
  }
  return text;
}

std::string duration_text(Duration duration) {
  const double seconds = Seconds(duration).count();
  return seconds < 10 ? fmt::format("{:.2g} s", seconds) : fmt::format("{:.0f} s", seconds);
}

std::string size_text(std::uint64_t bytes) {
  if (bytes < 1024) return counted(bytes, "byte");
  static constexpr std::array<std::string_view, 4> units = {"KiB", "MiB", "GiB", "TiB"};
  double size = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; size >= 1024 && unit + 1 < units.size(); ++unit) size /= 1024;
  return fmt::format("{:.4g} {}", size, units[unit]);
}

std::string counted(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

void Factions::add(Rank rank, std::string description) {
  const auto [position, is_new] = positions_.try_emplace(description, factions_.size());
  if (is_new) factions_.emplace_back(std::move(description), Ranks());
  Ranks& ranks = factions_[position->second].second;
  if (ranks.empty() || ranks.back() != rank) ranks.push_back(rank);
}

std::string Factions::text() const {
  constexpr std::size_t most_listed = 8;
  std::string text;
  for (std::size_t i = 0; i < factions_.size(); ++i) {
    if (i == most_listed) return text + fmt::format("; and {} more", factions_.size() - i);
    text += fmt::format("{}{} on {}", i > 0 ? "; " : "", factions_[i].first,
                        ranks_text(factions_[i].second));
  }
  return text;
}

Ranks Factions::at_fault() const {
  std::size_t total = 0;
  for (const auto& faction : factions_) total += faction.second.size();
  return except_larger_than(total / 2);
}

Ranks Factions::except_larger_than(std::size_t size) const {
  Ranks chosen;
  for (const auto& [description, ranks] : factions_) {
    if (ranks.size() <= size) chosen.insert(chosen.end(), ranks.begin(), ranks.end());
  }
  std::ranges::sort(chosen);
  chosen.erase(std::ranges::unique(chosen).begin(), chosen.end());
  return chosen;
}

}  // namespace gatherd::core
