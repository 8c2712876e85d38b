#include "core/chief/usage/time_ledger.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace gatherd::core {
namespace {

using namespace std::chrono_literals;
using proto::Use;

double to_hundredths(double seconds) { return std::round(seconds * 100) / 100; }

}  // namespace

TimeLedger::TimeLedger(Time now, const Roster& roster)
    : roster_(roster), began_(now), window_began_(now) {}

void TimeLedger::note_join(Time now) { seconds_before_joining_ += Seconds(now - began_).count(); }

void TimeLedger::take(Rank rank, const proto::Samples& samples) {
  constexpr std::size_t most_lines_of_a_rank = 24;
  constexpr double memory_seconds = 4;
  const double seconds = samples.spent.total();
  if (seconds == 0) return;
  accounts_.resize(roster_.all().size());
  Account& account = accounts_[rank];
  const double fading = std::exp(-seconds / memory_seconds);
  for (std::size_t use = 0; use < proto::use_names.size(); ++use)
    account.in_window.seconds[use] += samples.spent.seconds[use];
  account.recent = (account.recent * fading) + seconds;
  for (Visited& visited : account.lines) visited.recent *= fading;
  for (const proto::LineTime& told : samples.lines) {
    auto& [line, users] = *lines_.try_emplace(told.line).first;
    auto visited = std::ranges::find(account.lines, &line, &Visited::line);
    if (visited == account.lines.end()) {
      ++users;
      visited = account.lines.insert(visited, {&line});
    }
    visited->in_window += told.seconds;
    visited->recent += told.seconds;
  }
  while (account.lines.size() > most_lines_of_a_rank) {
    const auto least = std::ranges::min_element(
        account.lines, {}, [](const Visited& one) { return one.in_window + one.recent; });
    if (const auto known = lines_.find(*least->line); --known->second == 0) lines_.erase(known);
    account.lines.erase(least);
  }
}

bool TimeLedger::is_due(Time now, Duration standstill) const {
  const Duration shortest = std::max<Duration>(2s, 2 * proto::report_period(roster_.size()));
  const Duration age = now - window_began_;
  const bool has_just_halted = standstill >= 1500ms && standstill < age;
  return age >= shortest && (has_just_halted || age >= std::min<Duration>((now - began_) / 4, 10s));
}

void TimeLedger::count_absent_ranks(Time now, bool is_last) {
  for (const Rank rank : roster_.all()) {
    const Seat& seat = roster_[rank];
    if (seat.state == SeatState::never_seen) {
      if (is_last) note_join(now);
    } else if (seat.state != SeatState::connected) {
      accounts_[rank].in_window[seat.state == SeatState::closed ? Use::waiting : Use::down] +=
          Seconds(now - std::max(window_began_, seat.last_heard)).count();
    }
  }
}

// The others can have waited for a pause for as long as its slowest rank has spent more on it.
proto::Spent TimeLedger::give_waits_to_pauses(proto::Spent& mean) {
  constexpr double seconds_between_samples = 0.15;
  const double report_seconds = 1 + Seconds(proto::report_period(roster_.size())).count();
  const double earlier_waits = unmatched_[Use::waiting];
  double waits = mean[Use::waiting] + earlier_waits;
  proto::Spent given;
  for (const Use use : {Use::checkpoint, Use::compile, Use::evaluation, Use::startup, Use::data}) {
    std::vector<double> each;
    each.reserve(accounts_.size());
    for (const Account& account : accounts_) each.push_back(account.in_window[use]);
    std::ranges::sort(each);
    // Of many ranks that do the same, one seems to do more of it by the luck of the samples.
    const double usual = each[(each.size() - 1) / 2];
    const double spread =
        usual * std::max(1 - (usual / mean.total()), 0.0) * seconds_between_samples;
    const double luck = std::sqrt(2 * std::log(each.size()) * spread);
    const double excess = std::max(each.back() - mean[use] - luck, 0.0);
    given[use] = std::min(waits, excess + unmatched_[use]);
    unmatched_[use] = std::clamp(excess - given[use], 0.0, report_seconds);
    waits -= given[use];
  }
  for (std::size_t use = 0; use < proto::use_names.size(); ++use)
    mean.seconds[use] += given.seconds[use];
  mean[Use::waiting] = waits - earlier_waits;
  unmatched_[Use::waiting] = std::clamp(mean[Use::waiting], 0.0, report_seconds);
  return given;
}

List TimeLedger::costliest_lines(const proto::Spent& waits) const {
  constexpr std::size_t most_listed = 12;
  struct Cost {
    const proto::CodeLine* line = nullptr;
    double seconds = 0;
    Rank slowest = 0;
    double of_slowest = 0;
  };
  std::map<proto::CodeLine, Cost> by_line;
  proto::Spent on_lines;
  for (const Rank rank : roster_.all()) {
    for (const auto& [line, seconds, recent] : accounts_[rank].lines) {
      if (seconds == 0) continue;
      Cost& cost = by_line[*line];
      if (seconds > cost.of_slowest) cost = {line, cost.seconds, rank, seconds};
      cost.seconds += seconds / roster_.size();
      on_lines[line->use] += seconds / roster_.size();
    }
  }
  std::vector<Cost> costs;
  for (auto& [line, cost] : by_line) {
    cost.seconds *= 1 + (waits[line.use] / on_lines[line.use]);
    costs.push_back(cost);
  }
  std::ranges::stable_sort(costs, std::greater(), &Cost::seconds);
  costs.resize(std::min(costs.size(), most_listed));
  List listed;
  for (const auto& [line, seconds, slowest, of_slowest] : costs) {
    listed.emplace_back(Dict{{"file", line->file},
                             {"line", line->line},
                             {"function", line->function},
                             {"kind", proto::use_names[static_cast<std::size_t>(line->use)]},
                             {"seconds", to_hundredths(seconds)},
                             {"slowest_rank", slowest}});
  }
  return listed;
}

Dict TimeLedger::close_window(Time now, bool is_last) {
  if (accounts_.empty()) return {};
  count_absent_ranks(now, is_last);
  proto::Spent mean;
  for (const Account& account : accounts_) {
    for (std::size_t use = 0; use < proto::use_names.size(); ++use)
      mean.seconds[use] += account.in_window.seconds[use] / roster_.size();
  }
  const proto::Spent waits = mean.total() > 0 ? give_waits_to_pauses(mean) : proto::Spent();
  mean[Use::startup] += std::exchange(seconds_before_joining_, 0) / roster_.size();
  Dict spent;
  for (std::size_t use = 0; use < proto::use_names.size(); ++use) {
    if (const double seconds = to_hundredths(mean.seconds[use]); seconds != 0)
      spent.append(std::string(proto::use_names[use]), seconds);
  }
  Dict window{{"seconds", to_hundredths(Seconds(now - std::exchange(window_began_, now)).count())},
              {"spent", std::move(spent)},
              {"places", costliest_lines(waits)}};
  for (Account& account : accounts_) {
    account.in_window = {};
    for (Visited& visited : account.lines) visited.in_window = 0;
  }
  return window;
}

std::string TimeLedger::where_it_lags(Rank rank) const {
  if (accounts_.size() < 2) return {};
  const auto share = [](const Account& account, const proto::CodeLine* line) {
    const auto visited = std::ranges::find(account.lines, line, &Visited::line);
    return visited != account.lines.end() ? visited->recent / account.recent : 0;
  };
  // A smaller difference may be chance.
  double most_lag = 0.1;
  std::string text;
  for (const Visited& visited : accounts_[rank].lines) {
    const double own = share(accounts_[rank], visited.line);
    double peers = -own;
    for (const Account& account : accounts_) peers += share(account, visited.line);
    peers = std::max(peers, 0.0) / (roster_.size() - 1);
    if (own - peers <= most_lag) continue;
    most_lag = own - peers;
    text = printable(fmt::format(
        "it spends {:.0f}% of its time in {} at {}:{}, and its peers {:.0f}%", 100 * own,
        visited.line->function, visited.line->file, visited.line->line, 100 * peers));
  }
  return text;
}

}  // namespace gatherd::core
