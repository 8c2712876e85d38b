#include "core/chief/diagnosis/pace_watch.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace gatherd::core {
namespace {

constexpr double steps_per_window = 3;
constexpr double fewest_steps = 10;
constexpr double windows_in_a_week = 600'000;

struct Window {
  Rank rank;
  double steps;
  double share;
  double advance;
};

double upper_median(std::vector<Window> windows, double Window::* field) {
  const auto middle = windows.begin() + (std::ssize(windows) / 2);
  std::ranges::nth_element(windows, middle, {}, field);
  return (*middle).*field;
}

}  // namespace

std::optional<Finding> PaceWatch::review() {
  std::vector<Window> windows;
  for (const Rank rank : roster_.ranks_that_are(SeatState::connected)) {
    const proto::Pace& now = roster_[rank].vitals.pace;
    const proto::Pace& before = ranks_[rank].before;
    if (now.steps <= before.steps) continue;
    const auto steps = static_cast<double>(now.steps - before.steps);
    windows.push_back({rank, steps, (now.waited - before.waited) / steps,
                       static_cast<double>(now.last_step) - static_cast<double>(before.last_step)});
  }
  if (windows.size() < 2 || upper_median(windows, &Window::steps) < steps_per_window)
    return std::nullopt;
  const double peers = upper_median(windows, &Window::share);
  const double usual_advance = upper_median(windows, &Window::advance);

  // In standard deviations, so that a healthy week on all these ranks is unlikely to reach it.
  const double beyond_chance = std::sqrt(2 * std::log(windows_in_a_week * roster_.size()));
  Ranks slow;
  for (const auto& [rank, steps, share, advance] : windows) {
    Record& record = ranks_[rank];
    // A rank that steps at a rate of its own has other work, and is not what its peers wait for.
    record.advance += advance;
    record.usual_advance += usual_advance;
    const bool is_in_step =
        std::abs(record.advance - record.usual_advance) <= record.usual_advance / 2;
    record.steps += steps;
    record.own += share * steps;
    record.peers += peers * steps;
    const bool is_suspect =
        record.own <= std::min(record.peers / 2, record.peers - (record.steps / 4));
    if (!is_suspect || (!is_in_step && record.steps >= fewest_steps)) record = {};
    record.before = roster_[rank].vitals.pace;
    if (record.steps < fewest_steps) continue;
    const double mean = (record.own + record.peers) / (2 * record.steps);
    const double variance = mean * (1 - mean) * (1 + (1 / static_cast<double>(windows.size() - 1)));
    if (record.peers - record.own >= beyond_chance * std::sqrt(variance * record.steps))
      slow.push_back(rank);
  }
  if (slow.empty()) return std::nullopt;
  const Record& first = ranks_[slow[0]];
  const bool is_one = slow.size() == 1;
  return Finding{
      .kind = Finding::Kind::slow,
      .ranks = slow,
      .step = std::max<std::int64_t>(roster_[slow[0]].vitals.pace.last_step, 0),
      .text = fmt::format(
          "{} {} the others waiting: they spend {:.0f}% of a step in collectives, "
          "and {} {:.0f}%",
          roster_.name(slow), is_one ? "keeps" : "keep", 100 * first.peers / first.steps,
          is_one ? "it" : fmt::format("rank {}", slow[0]), 100 * first.own / first.steps),
      .is_fault = false};
}

}  // namespace gatherd::core
