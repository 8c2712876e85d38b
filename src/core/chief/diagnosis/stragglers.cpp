#include "core/chief/diagnosis/stragglers.h"

#include <algorithm>
#include <bit>

#include "proto/wire_limits.h"

namespace gatherd::core {
namespace {

constexpr int rows_remembered = 20;
constexpr int slow_rows_of_suspect = 10;
constexpr int slow_rows_of_straggler = 18;

bool is_slow(double own, double peers) { return own > std::max(1.2 * peers, peers + 0.005); }

}  // namespace

int Stragglers::History::slow_rows() const {
  return std::popcount(slow & ((1U << rows_remembered) - 1));
}

void Stragglers::History::add(double own_seconds, double peers_seconds) {
  const double share = slow_rows() == 0 ? 1 : 0.1;
  own += share * (own_seconds - own);
  peers += share * (peers_seconds - peers);
  slow = (slow << 1U) | (is_slow(own_seconds, peers_seconds) ? 1U : 0U);
}

void Stragglers::add_row(Section& section, const SectionTimes& times) {
  std::vector<double> sorted;
  for (const auto& [rank, seconds] : times.seconds) {
    if (is_finite(seconds)) sorted.push_back(seconds);
  }
  if (sorted.size() < 2) return;
  std::ranges::sort(sorted);
  const std::size_t middle = (sorted.size() - 1) / 2;
  for (const auto& [rank, seconds] : times.seconds) {
    const double peers = sorted[seconds > sorted[middle] ? middle : middle + 1];
    if (is_finite(seconds) && (is_slow(seconds, peers) || section.contains(rank))) {
      section[rank].add(seconds, peers);
    }
  }
}

std::vector<Stragglers::Straggler> Stragglers::observe(const std::vector<SectionTimes>& timers) {
  std::vector<Straggler> found;
  double earlier_delay = 0;
  for (const SectionTimes& times : timers) {
    if (sections_.size() >= limits::timers && !sections_.contains(times.key)) continue;
    Section& section = sections_[times.key];
    add_row(section, times);
    const auto is_suspect = [](const auto& entry) {
      return entry.second.slow_rows() >= slow_rows_of_suspect;
    };
    const bool half_are_slow =
        2 * std::ranges::count_if(section, is_suspect) >= std::ssize(times.seconds);
    double longest_delay = earlier_delay;
    for (auto& entry : section) {
      auto& [rank, history] = entry;
      const double delay = history.own - history.peers;
      // Those who wait for a straggler look slow later in the step. Unless they are the majority,
      // as one of two ranks never is, the median does not excuse them.
      const bool only_waits = half_are_slow && earlier_delay > delay / 2;
      history.straggles = is_suspect(entry) && !only_waits &&
                          (history.straggles || history.slow_rows() >= slow_rows_of_straggler);
      if (is_suspect(entry)) longest_delay = std::max(longest_delay, delay);
      if (history.straggles && !std::exchange(history.reported, true)) {
        found.push_back({rank, times.key, history.own, history.peers});
      }
    }
    earlier_delay = longest_delay;
  }
  return found;
}

std::vector<Stragglers::Straggler> Stragglers::current() const {
  std::vector<Straggler> all;
  for (const auto& [key, section] : sections_) {
    for (const auto& [rank, history] : section) {
      if (history.straggles) all.push_back({rank, key, history.own, history.peers});
    }
  }
  return all;
}

}  // namespace gatherd::core
