#include "core/chief/usage/machine_ledger.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <span>

#include "core/wording.h"

namespace gatherd::core {
namespace {

using namespace std::chrono_literals;
using Names = std::span<const std::string_view>;

Dict with_figures(Dict row, Names names, const std::vector<double>& figures) {
  for (std::size_t i = 0; i < figures.size(); ++i) {
    const double figure = figures[i];
    if (!(std::abs(figure) < 1e18)) continue;
    const bool is_whole = std::abs(figure) >= 1000 || figure == std::round(figure);
    row.append(std::string(names[i]), is_whole
                                          ? Value(static_cast<std::int64_t>(std::llround(figure)))
                                          : Value(std::round(figure * 1000) / 1000));
  }
  return row;
}

}  // namespace

MachineLedger::MachineLedger(Time now, const Roster& roster, Effects& out, Duration every)
    : roster_(roster),
      out_(out),
      // So that a huge job's answers take a small share of the chief's time.
      every_(every == 0s ? every : std::max<Duration>(every, 500us * roster.size())),
      asked_(now) {}

void MachineLedger::ask(Time now) {
  asked_ = now;
  owes_an_answer_.assign(roster_.all().size(), false);
  std::set<std::string_view> hosts;
  for (const Rank rank : roster_.ranks_that_are(SeatState::connected)) {
    const Seat& seat = roster_[rank];
    if (!seat.vitals.samples || seat.is_silent(now)) continue;
    out_.send(roster_.peer(rank), proto::FiguresRequest{hosts.insert(seat.process.host).second});
    owes_an_answer_[rank] = true;
    ++awaited_;
  }
}

void MachineLedger::take(Time now, Rank rank, proto::Figures figures) {
  if (awaited_ == 0 || !owes_an_answer_[rank]) return;
  owes_an_answer_[rank] = false;
  --awaited_;
  figures.of_rank.resize(proto::rank_figure_names.size(), NAN);
  of_ranks_.push_back({rank, std::move(figures.of_rank)});
  if (figures.of_host.size() != proto::host_figure_names.size()) return;
  watch_disk(now, rank, *(figures.of_host.end() - 2), figures.of_host.back());
  of_hosts_.push_back({rank, std::move(figures.of_host)});
}

bool MachineLedger::advance(Time now) {
  if (every_ == 0s) return false;
  const bool is_due = now >= asked_ + every_;
  if (is_due || now >= asked_ + std::max<Duration>(3s, every_ / 2)) awaited_ = 0;
  const bool is_complete = awaited_ == 0 && !of_ranks_.empty();
  if (is_complete) {
    rows_.clear();
    add_rows(std::exchange(of_hosts_, {}), true);
    add_rows(std::exchange(of_ranks_, {}), false);
  }
  if (is_due) ask(now);
  return is_complete;
}

void MachineLedger::add_rows(std::vector<Answer> answers, bool are_hosts) {
  const Names names = are_hosts ? Names(proto::host_figure_names) : Names(proto::rank_figure_names);
  std::ranges::sort(answers, {}, &Answer::rank);
  if (answers.size() > most_rows_of_a_kind) {
    std::array<std::vector<double>, 3> spread;
    // With how far each is from the median, as a share of the greater of the two.
    std::map<Rank, double> odd;
    for (std::size_t i = 0; i < names.size(); ++i) {
      std::vector<std::pair<double, Rank>> sorted;
      for (const Answer& answer : answers) {
        if (std::isfinite(answer.figures[i])) sorted.emplace_back(answer.figures[i], answer.rank);
      }
      if (sorted.empty()) sorted.emplace_back(NAN, 0);
      std::ranges::sort(sorted);
      const double median = sorted[sorted.size() / 2].first;
      spread[0].push_back(sorted.front().first);
      spread[1].push_back(median);
      spread[2].push_back(sorted.back().first);
      for (const auto& [figure, rank] : {sorted.front(), sorted.back()}) {
        const double gap = std::abs(figure - median) / std::max(std::abs(figure), std::abs(median));
        if (gap > 0.1) odd[rank] = std::max(odd[rank], gap);
      }
    }
    constexpr std::array<std::string_view, 3> statistics = {"min", "median", "max"};
    for (std::size_t i = 0; i < spread.size(); ++i) {
      const std::string title =
          fmt::format("{} of {}", statistics[i], are_hosts ? "hosts" : "ranks");
      rows_.emplace_back(with_figures({{"statistic", title}}, names, spread[i]));
    }
    std::erase_if(answers, [&](const Answer& answer) { return !odd.contains(answer.rank); });
    std::ranges::stable_sort(answers, std::greater(),
                             [&](const Answer& one) { return odd.at(one.rank); });
    answers.resize(std::min(answers.size(), most_rows_of_a_kind - statistics.size()));
  }
  for (const auto& [rank, figures] : answers) {
    Dict row{{"host", roster_[rank].process.host}};
    if (!are_hosts) row.append("rank", rank);
    rows_.emplace_back(with_figures(std::move(row), names, figures));
  }
}

void MachineLedger::watch_disk(Time now, Rank rank, double free, double size) {
  constexpr Seconds soon = 15min;
  constexpr std::size_t fewest_readings = 3;
  const bool is_sound = free >= 0 && free <= size && size < 1e18;
  if (!is_sound || rank > disk_watcher_) return;
  if (std::exchange(disk_watcher_, rank) != rank) disk_free_.clear();
  disk_free_.emplace_back(now, free);
  while (now - disk_free_.front().first > 1h && disk_free_.size() > fewest_readings)
    disk_free_.pop_front();
  const auto [then, free_then] = disk_free_.front();
  const double used = free_then - free;
  const Seconds left = Seconds(now - then) * (used > 0 ? free / used : HUGE_VAL);
  disk_warning_.clear();
  // One checkpoint at the start is no trend.
  if (disk_free_.size() < fewest_readings || left > soon || 2 * free > size) return;
  disk_warning_ =
      fmt::format("the run's disk has {} free, and at this rate is full in {}",
                  size_text(static_cast<std::uint64_t>(free)), duration_text(to_duration(left)));
}

}  // namespace gatherd::core
