#include "record/reading/time_account.h"

#include <algorithm>
#include <cmath>
#include <fstream>

#include "base/malformed.h"
#include "os/process.h"
#include "record/launches.h"
#include "record/reading/line_reader.h"

namespace gatherd::record {
namespace {

using proto::Spent;
using proto::Use;

/// In seconds since the Unix epoch.
struct Span {
  double from;
  double to;

  [[nodiscard]] double overlap(const Span& other) const {
    return std::max(std::min(to, other.to) - std::max(from, other.from), 0.0);
  }
};

struct Window {
  Span span{};
  Spent spent{};
};

struct AttemptTime {
  std::vector<Window> windows;
  std::optional<double> hung_since;
  /// In rising order.
  std::vector<Span> redone;
};

struct PlaceTime {
  double seconds = 0;
  std::map<std::int64_t, double> by_slowest_rank;
  std::map<std::string, double> by_kind;
};

using Attempts = std::map<core::AttemptNumber, AttemptTime>;
using Places = std::map<proto::CodeLine, PlaceTime>;

double amount(const JsonFields& fields, std::string_view key) {
  const double number = fields.number(key);
  if (!(std::abs(number) < 1e12)) throw Malformed("a time is out of range");
  return number;
}

void read_window(const Value& line, Attempts& attempts, Places& places) {
  constexpr std::size_t most_places = 100'000;
  const JsonFields fields(line);
  const double end = amount(fields, "time");
  Window window{{end - amount(fields, "seconds"), end}};
  const Value by_use = fields.dict("spent");
  const JsonFields spent(by_use);
  for (std::size_t use = 0; use < proto::use_names.size(); ++use) {
    if (spent.has(proto::use_names[use]))
      window.spent.seconds[use] = amount(spent, proto::use_names[use]);
  }
  AttemptTime& attempt =
      attempts[static_cast<core::AttemptNumber>(fields.integer("attempt", 0, INT32_MAX))];
  attempt.hung_since =
      fields.has("hung_since") ? std::optional(amount(fields, "hung_since")) : std::nullopt;
  attempt.windows.push_back(window);
  for (const Value& item : fields.list("places")) {
    const JsonFields place(item);
    const proto::CodeLine name{place.text("file"), place.integer("line", INT64_MIN),
                               place.text("function")};
    const double seconds = amount(place, "seconds");
    if (places.size() == most_places && !places.contains(name)) continue;
    PlaceTime& time = places[name];
    time.seconds += seconds;
    time.by_slowest_rank[place.integer("slowest_rank")] += seconds;
    time.by_kind[place.text("kind")] += seconds;
  }
}

void read_windows(const std::string& dir, Attempts& attempts, Places& places) {
  std::ifstream file(time_path(dir));
  std::uint64_t damaged = 0;
  for (std::string line; std::getline(file, line);) {
    const std::size_t start = line.find('{');
    try {
      if (start != std::string::npos)
        read_window(parse_json_line(line.substr(start)), attempts, places);
    } catch (const Malformed&) {
      // The last line may be on its way.
      damaged += file.eof() ? 0 : 1;
    }
  }
  if (damaged > 0)
    os::warn("left out " + std::to_string(damaged) + " lines of time.jsonl that cannot be read");
}

/// The windows' sum, scaled to the attempt's length: samples lag, and a chief may have missed some.
Spent spent_in(const AttemptTime& attempt, Span life) {
  const Span hung{std::clamp(attempt.hung_since.value_or(life.to), life.from, life.to), life.to};
  const Span alive{life.from, hung.from};
  Spent spent;
  auto first_redone = attempt.redone.begin();
  for (const auto& [span, of_window] : attempt.windows) {
    while (first_redone != attempt.redone.end() && first_redone->to <= span.from) ++first_redone;
    const Span before_hang{span.from, std::min(span.to, hung.from)};
    double lost = span.overlap(hung);
    for (auto each = first_redone; each != attempt.redone.end() && each->from < span.to; ++each)
      lost += each->overlap(before_hang);
    // No step is lost in a start-up, so the rest of such a window bears it all.
    const double length = span.to - span.from;
    const double startup = std::min(of_window[Use::startup], length - lost);
    const double kept = length > startup ? std::max(1 - (lost / (length - startup)), 0.0) : 1;
    for (std::size_t use = 0; use < proto::use_names.size(); ++use) {
      const bool is_startup = use == static_cast<std::size_t>(Use::startup);
      spent.seconds[use] += lost > 0 && is_startup ? startup : kept * of_window.seconds[use];
    }
  }
  for (double& seconds : spent.seconds) seconds = std::max(seconds, 0.0);
  double redone = 0;
  for (const Span& span : attempt.redone) redone += span.overlap(alive);
  if (spent.total() == 0) spent[Use::startup] = 1;
  const double scale = std::max(alive.to - alive.from - redone, 0.0) / spent.total();
  for (double& seconds : spent.seconds) seconds *= scale;
  spent[Use::redone] = redone;
  spent[Use::hung] = hung.to - hung.from;
  return spent;
}

double rounded(double number, double parts) { return std::round(number * parts) / parts; }

List costliest(const Places& places) {
  constexpr std::size_t most_listed = 32;
  std::vector<const Places::value_type*> sorted;
  for (const auto& place : places) sorted.push_back(&place);
  std::ranges::stable_sort(sorted, std::greater(),
                           [](const auto* place) { return place->second.seconds; });
  sorted.resize(std::min(sorted.size(), most_listed));
  const auto largest = [](const auto& shares) {
    return std::ranges::max_element(shares, {}, [](const auto& share) { return share.second; })
        ->first;
  };
  List listed;
  for (const auto* place : sorted) {
    const auto& [line, time] = *place;
    listed.emplace_back(Dict{{"file", line.file},
                             {"line", line.line},
                             {"function", line.function},
                             {"seconds", rounded(time.seconds, 100)},
                             {"slowest_rank", largest(time.by_slowest_rank)},
                             {"kind", largest(time.by_kind)}});
  }
  return listed;
}

}  // namespace

// A step has taken the time from the row before it to its own, in the phase with the most rows.
std::vector<RedoneWork> redone_work(const std::string& dir) {
  struct Step {
    double time;
    Origin origin;
  };
  Timeline timeline;
  note_launches(dir, timeline);
  std::map<std::uint32_t, std::vector<Step>> by_series;
  LineReader reader(dir);
  for (std::int64_t order = 0; const auto line = reader.next(); ++order) {
    const auto row = reader.row_of(*line);
    if (!row) continue;
    for (const RowValue& value : timeline.add(*row, order)) {
      if (value.origin.leg->source == Source::guests || value.comes_again) continue;
      by_series[timeline.series_of(*row)].push_back({row->time, value.origin});
      break;
    }
  }
  if (by_series.empty()) return {};
  timeline.settle();
  std::vector<Step>& steps = std::ranges::max_element(by_series, {}, [](const auto& one) {
                               return one.second.size();
                             })->second;
  const auto attempt_of = [](const Step& step) { return step.origin.leg->pass.first; };
  std::ranges::stable_sort(
      steps, {}, [&](const Step& step) { return std::pair(attempt_of(step), step.time); });
  std::vector<RedoneWork> redone;
  for (std::size_t i = 1; i < steps.size(); ++i) {
    const Step& step = steps[i];
    // A step that is merely logged over and over is not work done again.
    const bool is_redone = step.origin.is_replaced() &&
                           step.origin.leg->steps.lowest() != step.origin.leg->steps.highest();
    if (!is_redone || attempt_of(steps[i - 1]) != attempt_of(step)) continue;
    if (redone.empty() || redone.back().to != steps[i - 1].time)
      redone.push_back({attempt_of(step), steps[i - 1].time, 0, 0});
    redone.back().to = step.time;
    redone.back().steps += std::max<std::int64_t>(step.origin.step - steps[i - 1].origin.step, 1);
  }
  return redone;
}

Dict time_account(const std::string& dir, const std::vector<RedoneWork>& redone) {
  // An attempt that ends sooner may not have told of any samples.
  constexpr double shortest_sampled = 5;
  Attempts attempts;
  Places places;
  read_windows(dir, attempts, places);
  const auto run = RunFile::read(dir);
  if (attempts.empty() || !run)
    throw Error(
        "this run has no account of time: it has only just begun, or its ranks took no samples");
  for (const RedoneWork& work : redone)
    attempts[work.attempt].redone.push_back({work.from, work.to});
  Spent all;
  double unknown = 0;
  std::optional<double> last_end;
  for (const auto& [number, period] : run->periods) {
    const AttemptTime& attempt = attempts[number];
    const double last_window = attempt.windows.empty() ? 0 : attempt.windows.back().span.to;
    // A new attempt may begin before the chief has given up the last one's ranks.
    const auto next = run->periods.upper_bound(number);
    const double limit = next != run->periods.end() ? next->second.started : HUGE_VAL;
    const double start = std::max(period.started, last_end.value_or(period.started));
    const Span life{start, std::max(start, std::min(period.ended.value_or(last_window), limit))};
    all[Use::down] += start - std::exchange(last_end, life.to).value_or(start);
    if (attempt.windows.empty() && life.to - life.from > shortest_sampled) {
      unknown += life.to - life.from;
      continue;
    }
    const Spent spent = spent_in(attempt, life);
    for (std::size_t use = 0; use < proto::use_names.size(); ++use)
      all.seconds[use] += spent.seconds[use];
  }
  Dict spent;
  for (std::size_t use = 0; use < proto::use_names.size(); ++use)
    spent.append(std::string(proto::use_names[use]),
                 all.seconds[use] = rounded(all.seconds[use], 1000));
  if (unknown > 0) spent.append("unknown", unknown = rounded(unknown, 1000));
  const double seconds = rounded(all.total() + unknown, 1000);
  return {{"seconds", seconds},
          {"goodput", seconds > 0 ? rounded(all[Use::training] / seconds, 10'000) : 0.0},
          {"spent", std::move(spent)},
          {"places", costliest(places)}};
}

}  // namespace gatherd::record
