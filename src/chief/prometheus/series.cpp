#include "chief/prometheus/series.h"

#include <cmath>
#include <set>

#include "base/row_format.h"
#include "base/text.h"
#include "record/curves.h"
#include "record/system_rows.h"

namespace gatherd::chief {
namespace {

using prometheus::MetricType;
using Labels = std::vector<prometheus::ClientMetric::Label>;

void begin(Families& out, const std::string& name, const char* help) {
  const MetricType type = name.ends_with("_total") ? MetricType::Counter : MetricType::Gauge;
  out.push_back({"gatherd_" + name, help, type, {}});
}

/// The format escapes only line breaks, quotes and backslashes, and people read it on terminals.
/// A backslash that looks like the start of an escape is escaped too, so that no two names meet.
std::string label_value(std::string_view text) {
  std::string value;
  while (true) {
    const std::size_t end = text.find_first_of("\n\\");
    value += printable(text.substr(0, end));
    if (end == std::string_view::npos) return value;
    text.remove_prefix(end);
    value += text.starts_with("\\u0") || text.starts_with("\\u2") ? "\\u005c" : text.substr(0, 1);
    text.remove_prefix(1);
  }
}

template <class Number>
void sample(Families& out, Number value, Labels labels = {}) {
  for (auto& label : labels) label.value = label_value(label.value);
  prometheus::ClientMetric& metric = out.back().metric.emplace_back();
  metric.label = std::move(labels);
  metric.gauge.value = metric.counter.value = static_cast<double>(value);
}

template <class Number>
void single(Families& out, const std::string& name, const char* help, Number value) {
  begin(out, name, help);
  sample(out, value);
}

void add_rank_series(const core::JobStatus& status, Families& out) {
  constexpr std::size_t most_ranks = 2048;
  begin(out, "ranks", "How many ranks are in each state.");
  for (std::size_t state = 0; state < core::rank_state_names.size(); ++state) {
    sample(out, status.ranks_in_state[state],
           {{"state", std::string(core::rank_state_names[state])}});
  }
  begin(out, "rank_state",
        "1 for each rank's state. Of over 2048 ranks, only silent and lost ones.");
  for (const auto& [rank, state, seat] : status.ranks) {
    const bool is_odd = state == core::RankState::silent || state == core::RankState::lost;
    if ((std::cmp_greater(status.world_size(), most_ranks) && !is_odd) ||
        out.back().metric.size() == most_ranks)
      continue;
    sample(out, 1,
           {{"rank", std::to_string(rank)},
            {"host", seat.process.host},
            {"state", std::string(core::rank_state_names[static_cast<std::size_t>(state)])}});
  }
  single(out, "dropped_calls_total", "Calls of log that this attempt's ranks have dropped.",
         status.losses.dropped_calls);
  single(out, "skipped_values_total", "Values that this attempt's ranks could not log.",
         status.losses.skipped_values);
  begin(out, "straggler_seconds", "How much longer than its peers a straggler takes in a section.");
  for (const auto& slow : status.stragglers) {
    if (out.back().metric.size() == most_ranks) break;
    sample(out, slow.own - slow.peers,
           {{"rank", std::to_string(slow.rank)}, {"section", slow.section}});
  }
}

void add_finding_series(const core::Findings& findings, Families& out) {
  constexpr std::size_t most_ranks_each = 64;
  begin(out, "finding", "For each rank that a finding names, its place among them, from 1.");
  std::set<std::pair<core::Finding::Kind, Rank>> served;
  for (std::size_t index = 0; index < findings.size(); ++index) {
    const core::Finding& finding = findings[index];
    for (std::size_t i = 0; i < std::min(finding.ranks.size(), most_ranks_each); ++i) {
      if (!served.emplace(finding.kind, finding.ranks[i]).second) continue;
      sample(out, index + 1,
             {{"kind", std::string(finding.kind_name())},
              {"rank", std::to_string(finding.ranks[i])},
              {"certain", finding.is_certain ? "true" : "false"}});
    }
  }
}

void add_machine_series(const List& rows, Families& out) {
  begin(out, "system", "The newest figure of a host, of a rank, or of a large job's spread.");
  for (const Value& row : rows) {
    Labels where;
    for (const auto& [key, value] : row.as<Dict>()) {
      if (value.is<std::string>())
        where.push_back({key.as<std::string>(), value.as<std::string>()});
      if (key == "rank") where.push_back({"rank", std::to_string(value.as<std::int64_t>())});
    }
    for (const Dict::Item& member : row.as<Dict>()) {
      if (!record::is_figure(member)) continue;
      Labels labels = where;
      labels.push_back({"key", member.first.as<std::string>()});
      sample(out, member.second.number(), std::move(labels));
    }
  }
}

void add_round_series(const core::Counters& counters, Families& out) {
  single(out, "failed_rounds_total", "Rounds that ended in an error.", counters.failed_rounds);
  begin(out, "round_seconds", "From a round's first arrival to its ack.");
  out.back().type = MetricType::Histogram;
  auto& histogram = out.back().metric.emplace_back().histogram;
  histogram.sample_sum = counters.round_seconds;
  const auto& bounds = core::Counters::round_second_bounds;
  for (std::size_t i = 0; i < counters.rounds.size(); ++i) {
    histogram.sample_count += counters.rounds[i];
    histogram.bucket.push_back({histogram.sample_count, i < bounds.size() ? bounds[i] : HUGE_VAL});
  }
}

}  // namespace

void add_job_series(const core::JobStatus& status, Families& out) {
  single(out, "healthy", "1 unless `gatherd status` finds a fault.", status.is_healthy());
  if (status.attempt)
    single(out, "attempt", "The number of the newest attempt.", status.attempt->number);
  single(out, "standstill_seconds", "Since any rank's last call.", status.standstill_seconds);
  single(out, "refusals_total", "Connections and messages that the chief turned away.",
         status.counters.refusals);
  single(out, "guests", "How many guests are connected.", status.guests);
  add_rank_series(status, out);
  if (status.attempt) add_finding_series(status.attempt->findings, out);
  add_machine_series(status.machines, out);
  add_round_series(status.counters, out);
}

void LatestValues::add(const Row& row) {
  ++rows_;
  const std::int64_t attempt = row.attempt;
  if (attempt < attempt_) return;
  if (std::exchange(attempt_, attempt) != attempt) {
    phases_.clear();
    series_ = 0;
  }
  const auto& metrics = row.metrics;
  const std::pair name(row.phase, record::group_label(row));
  if (!phases_.contains(name)) {
    if (series_ == most_series) {
      values_left_out_ += metrics.size();
      return;
    }
    ++series_;
  }
  Phase& phase = phases_[name];
  phase.step = may_lie_behind(row) ? std::max(phase.step, row.step) : row.step;
  for (const auto& [key, metric] : metrics) {
    const auto value = record::scalar_of(metric);
    if (!value) continue;
    if (const auto known = phase.values.find(key.as<std::string>()); known != phase.values.end()) {
      const std::int64_t last = known->second.step;
      if (row.late ? row.step > last : row.step >= last || !may_lie_behind(row))
        known->second = {row.step, *value};
    } else if (series_ < most_series) {
      phase.values.emplace(key.as<std::string>(), Point{row.step, *value});
      ++series_;
    } else {
      ++values_left_out_;
    }
  }
}

void LatestValues::add_series(Families& out) const {
  single(out, "rows_total", "Rows that this chief has made.", rows_);
  single(out, "values_left_out_total",
         "Values that were not served, as the series are at their cap.", values_left_out_);
  const auto labels_of = [](const auto& name) {
    Labels labels = {{"phase", name.first}};
    if (!name.second.empty()) labels.push_back({"group", name.second});
    return labels;
  };
  begin(out, "step", "The step of a phase's newest row.");
  for (const auto& [name, phase] : phases_) sample(out, phase.step, labels_of(name));
  begin(out, "metric", "The newest value of a key.");
  for (const auto& [name, phase] : phases_) {
    for (const auto& [key, point] : phase.values) {
      Labels labels = labels_of(name);
      labels.push_back({"key", key});
      sample(out, point.value, std::move(labels));
    }
  }
}

}  // namespace gatherd::chief
