#include "core/reduce/combiner.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace gatherd::core {
namespace {

using proto::Absent;
using proto::FailureKind;
using proto::Spoiled;

constexpr std::array<std::string_view, 6> stats_suffixes = {"/count", "/mean", "/std",
                                                            "/min",   "/max",  "/nonfinite"};

std::array<Value, 6> stats_of(const Moments& moments) {
  const auto count = static_cast<std::int64_t>(moments.count);
  const auto nonfinite = static_cast<std::int64_t>(moments.nonfinite);
  if (count == 0) return {count, none, none, none, none, nonfinite};
  const double deviation = std::sqrt(moments.squared_deviations / static_cast<double>(count));
  return {count, moments.mean, deviation, moments.min, moments.max, nonfinite};
}

std::string suffixed(std::string_view name, std::string_view suffix) {
  return std::string(name).append(suffix);
}

bool matches_any(const std::vector<std::string>& globs, std::string_view name) {
  return std::ranges::any_of(globs, [&](const std::string& glob) {
    return fnmatch(glob.c_str(), std::string(name).c_str(), 0) == 0;
  });
}

}  // namespace

Combiner::Rare& Combiner::Key::rare() {
  if (!rare_parts) rare_parts = std::make_unique<Rare>();
  return *rare_parts;
}

Combiner::Combiner(const Ranks& members, const std::vector<std::string>& per_rank_globs)
    : members_(members), per_rank_globs_(per_rank_globs) {
  keys_.reserve(32);
}

void Combiner::begin_rank(Rank rank) {
  if (ranks_.empty() || ranks_.back() != rank) ranks_.push_back(rank);
}

void Combiner::add(std::string_view name, Partial&& partial) {
  const std::uint32_t number = names_.intern(name);
  if (number == keys_.size()) keys_.emplace_back().per_rank = matches_any(per_rank_globs_, name);
  Key& key = keys_[number];
  if (key.pending_rank == ranks_.back()) {
    fold(key.pending, std::move(partial));
    return;
  }
  close_rank(key);
  key.pending_rank = ranks_.back();
  key.pending_position = static_cast<std::uint32_t>(ranks_.size() - 1);
  key.pending = std::move(partial);
}

void Combiner::close_rank(Key& key) {
  Partial& pending = key.pending;
  if (std::holds_alternative<Absent>(pending.state)) return;
  if (const auto* spoiled = std::get_if<Spoiled>(&pending.state)) {
    key.rare().spoilers.add(key.pending_rank, spoiled->reason);
    return;
  }
  const bool first = std::holds_alternative<Absent>(key.total.state);
  if (!first && (!agree(key.total, pending) || (key.rare_parts && !key.rare().reducers.agree()))) {
    note_reducer(key);
    return;
  }
  if (key.leading_ranks == key.pending_position) {
    ++key.leading_ranks;
  } else {
    key.later_ranks.push_back(key.pending_position);
  }
  const bool is_timer = pending.reducer == Reducer::timer;
  if (is_timer || pending.reducer == Reducer::rate) divide_by_weight(pending);
  if (has_data(pending)) ++key.contributors;
  if (has_nonfinite(pending)) key.rare().nonfinite.push_back(key.pending_rank);
  if (key.per_rank || is_timer) key.rare().per_rank.emplace_back(key.pending_rank, pending);

  Partial* total = &key.total;
  if (!first && total->replicas != pending.replicas) {
    // Integers divide evenly only once all the replicas of a value are added up.
    auto& others = key.rare().totals_of_other_replicas;
    const auto same = std::ranges::find(others, pending.replicas, &Partial::replicas);
    total = same != others.end() ? &*same : &others.emplace_back();
  }
  fold(*total, std::move(pending));
}

void Combiner::note_reducer(Key& key) {
  Factions& reducers = key.rare().reducers;
  if (reducers.agree()) {
    for (const Rank rank : ranks_in_total(key)) reducers.add(rank, reducer_text(key.total));
  }
  reducers.add(key.pending_rank, reducer_text(key.pending));
}

Ranks Combiner::ranks_in_total(const Key& key) const {
  Ranks ranks(ranks_.begin(), ranks_.begin() + key.leading_ranks);
  for (const std::uint32_t position : key.later_ranks) ranks.push_back(ranks_[position]);
  return ranks;
}

Combined Combiner::finish() && {
  Combined out;
  out.ranks = static_cast<std::int64_t>(ranks_.size());
  out.metrics.reserve(keys_.size());
  for (std::size_t i = 0; i < keys_.size(); ++i) {
    close_rank(keys_[i]);
    finish_key(names_.names()[i], keys_[i], out);
  }
  return out;
}

void Combiner::finish_key(std::string_view name, Key& key, Combined& out) const {
  const auto fail = [&](FailureKind kind, Ranks ranks, std::string message) {
    out.errors.push_back({std::string(name), {kind, std::move(ranks), std::move(message)}});
  };
  divide_by_replicas(key.total);
  if (key.rare_parts) {
    Rare& rare = key.rare();
    if (!rare.reducers.agree()) {
      return fail(FailureKind::mismatch, rare.reducers.at_fault(),
                  "the ranks disagree: " + rare.reducers.text());
    }
    if (!rare.spoilers.all().empty()) {
      return fail(FailureKind::invalid_data, rare.spoilers.everyone(), rare.spoilers.text());
    }
    for (Partial& other : rare.totals_of_other_replicas) {
      divide_by_replicas(other);
      fold(key.total, std::move(other));
    }
  }

  if (const auto parts = expand(name, key, out); !parts.empty()) {
    for (const auto& [suffix, value] : parts) {
      if (names_.contains(suffixed(name, suffix))) {
        return fail(FailureKind::invalid_data, ranks_in_total(key),
                    fmt::format("{} would overwrite the key that ends in \"{}\"",
                                name_of(key.total.reducer), suffix));
      }
    }
    for (const auto& [suffix, value] : parts) out.metrics.append(suffixed(name, suffix), value);
  } else if (std::optional<Value> result = result_of(key.total)) {
    out.metrics.append(name, std::move(*result));
  } else {
    const Ranks ranks = ranks_in_total(key);
    return fail(FailureKind::invalid_data, ranks,
                fmt::format("the {} over {} overflows int64; pass floats instead",
                            name_of(key.total.reducer), ranks_text(ranks)));
  }

  if (key.contributors < out.ranks) out.contributors.append(name, key.contributors);
  if (key.rare_parts && !key.rare().nonfinite.empty()) {
    out.nonfinite.append(name, List(key.rare().nonfinite.begin(), key.rare().nonfinite.end()));
  }
  if (key.per_rank && key.rare_parts) add_per_rank(name, key, out);
}

std::vector<std::pair<std::string_view, Value>> Combiner::expand(std::string_view name, Key& key,
                                                                 Combined& out) {
  std::vector<std::pair<std::string_view, Value>> parts;
  if (const auto* moments = std::get_if<Moments>(&key.total.state)) {
    const auto values = stats_of(*moments);
    for (std::size_t i = 0; i < values.size(); ++i)
      parts.emplace_back(stats_suffixes[i], values[i]);
  } else if (key.total.reducer == Reducer::timer && has_data(key.total)) {
    SectionTimes& times = out.timers.emplace_back(SectionTimes{std::string(name), {}});
    for (const auto& [rank, own] : key.rare().per_rank) {
      if (has_data(own))
        times.seconds.emplace_back(rank, real_result(std::get<Cell>(own.state), Reducer::timer));
    }
    const auto [slowest, longest] =
        *std::ranges::max_element(times.seconds, {}, &std::pair<Rank, double>::second);
    parts = {{"/mean", real_result(std::get<Cell>(key.total.state), Reducer::timer)},
             {"/max", longest},
             {"/slowest_rank", slowest}};
  }
  return parts;
}

void Combiner::add_per_rank(std::string_view name, const Key& key, Combined& out) const {
  const bool is_stats = key.total.reducer == Reducer::stats;
  std::vector<List> columns(is_stats ? stats_suffixes.size() : 1, List(members_.size()));
  for (const auto& [rank, partial] : key.rare_parts->per_rank) {
    const auto member =
        static_cast<std::size_t>(std::ranges::lower_bound(members_, rank) - members_.begin());
    if (is_stats) {
      const auto values = stats_of(std::get<Moments>(partial.state));
      for (std::size_t i = 0; i < values.size(); ++i) columns[i][member] = values[i];
    } else {
      columns[0][member] = result_of(partial).value_or(none);
    }
  }
  for (std::size_t i = 0; i < columns.size(); ++i) {
    out.per_rank.append(suffixed(name, is_stats ? stats_suffixes[i] : ""), std::move(columns[i]));
  }
}

}  // namespace gatherd::core
