#include "core/reduce/combiner.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"

namespace gatherd::core {
namespace {

using proto::Absent;
using proto::FailureKind;
using proto::Finish;
using proto::Spoiled;

/// What `per_rank` shows of one rank's values.
Results own_results(const Partial& partial) try {
  switch (partial.spec().finish) {
    case Finish::value:
    case Finish::mean:
    case Finish::root:
    case Finish::rate:
    case Finish::timer:
      return {{"", result_of(partial).value_or(none)}};
    case Finish::stats:
      return stats_of(partial);
    case Finish::layer:
      return layer_of(partial);
    case Finish::quantiles:
      return quantiles_of(partial);
    case Finish::histogram:
      return histogram_of(partial);
    case Finish::agreement:
    case Finish::text:
      break;
  }
  return {};
} catch (const InvalidData&) {
  return {};
}

std::string suffixed(std::string_view name, std::string_view suffix) {
  return std::string(name).append(suffix);
}

/// `watch` sends no plain numbers, which so are spared a look at their names.
bool is_of_open_owner(std::string_view name, const Partial& partial) {
  return !is_plain_number(partial) && has_open_owner(name);
}

/// Guests come last, and one entry stands for them all.
List shown_list(const Ranks& senders) {
  List shown;
  for (const Rank sender : senders) {
    shown.emplace_back(as_shown(sender));
    if (is_guest(sender)) break;
  }
  return shown;
}

}  // namespace

Dict Combined::metrics_and_text() const {
  Dict all = metrics;
  for (const auto& [key, string] : text) all.append(key, string);
  return all;
}

Combiner::Rare& Combiner::Key::rare() {
  if (!rare_parts) rare_parts = std::make_unique<Rare>();
  return *rare_parts;
}

Combiner::Combiner(const Ranks& members, KeyRules& rules, std::size_t world_size)
    : members_(members), rules_(rules), world_size_(std::max(world_size, members.size())) {
  keys_.reserve(32);
}

void Combiner::begin_rank(Rank rank, const proto::Pass& pass) {
  pass_ = pass;
  highest_pass_ = std::max(highest_pass_, pass.number);
  if (!ranks_.empty() && ranks_.back() == rank) return;
  ranks_.push_back(rank);
  open_owners_.clear();
}

Combiner::Key& Combiner::key_of_this_rank(std::string_view name) {
  const std::uint32_t number = names_.intern(name);
  if (number == keys_.size()) {
    keys_.emplace_back().traits = rules_.of(name);
    keys_.back().first_rank = ranks_.back();
    has_owners_ = has_owners_ || without_owner(name).size() < name.size();
  }
  Key& key = keys_[number];
  key.pass = std::max(key.pass, pass_.number);
  key.rewinds_through = std::max(key.rewinds_through, pass_.rewinds_through);
  if (key.pending_rank != ranks_.back()) {
    if (!add_plain_number(key)) close_rank(key);
    key.pending_rank = ranks_.back();
    key.pending_position = static_cast<std::uint32_t>(ranks_.size() - 1);
    key.pending.plain.state = Absent{};
    key.pending.shares.clear();
  }
  return key;
}

void Combiner::add(std::string_view name, Partial&& partial) {
  if (is_of_open_owner(name, partial)) return add_of_open_owner(name, std::move(partial));
  add_to(key_of_this_rank(name), std::move(partial));
}

void Combiner::add_of_open_owner(std::string_view name, Partial&& partial) {
  if (open_owners_.take_checksum(name, partial)) return;
  add_to(key_of_this_rank(open_owners_.settled(name)), std::move(partial));
}

void Combiner::add_to(Key& key, Partial&& partial) {
  if (is_summable(partial)) key.totals.add(partial);
  key.pending.add(std::move(partial));
}

void Combiner::add(std::string_view name, proto::Reader& in) {
  if (!proto::starts_with_single(in.rest())) return add(name, read_partial(in));
  Key& key = key_of_this_rank(name);
  Partial& own = key.pending.plain;
  if (std::holds_alternative<Absent>(own.state) && read_single(in, own)) return key.totals.add(own);
  add_to(key, read_partial(in));
}

void Combiner::add_without_numbers(std::string_view name, Partial&& partial) {
  // Its totals mix the models, and are not asked for. So it was kept with its numbers.
  if (is_of_open_owner(name, partial)) return add_of_open_owner(name, std::move(partial));
  key_of_this_rank(name).pending.add(std::move(partial));
}

void Combiner::repeat(std::string_view name, std::size_t count) {
  Key& key = keys_[names_.intern(name)];
  const RankValue own = key.pending;
  for (const std::size_t last = key.pending_position + count; key.pending_position < last;) {
    const std::int64_t contributors = key.contributors;
    if (!add_plain_number(key)) close_rank(key);
    ++key.pending_position;
    // Closing the others would change only these two counts.
    if (!key.rare_parts && key.leading_ranks == key.pending_position) {
      key.contributors +=
          (key.contributors - contributors) * static_cast<std::int64_t>(last - key.leading_ranks);
      key.leading_ranks = key.pending_position = static_cast<std::uint32_t>(last);
    }
    key.pending_rank = ranks_[key.pending_position];
    key.pending = own;
  }
}

void Combiner::add_totals(std::string_view name, const KeyTotals& totals) {
  if (const auto number = names_.find(name)) keys_[*number].totals.add(totals);
}

bool Combiner::add_plain_number(Key& key) {
  const Partial& own = key.pending.plain;
  if (key.rare_parts || key.traits.per_rank || key.traits.headline || !key.pending.shares.empty() ||
      key.leading_ranks != key.pending_position || own.reducer != key.total.reducer ||
      !is_plain_number(own) || !is_plain_number(key.total) ||
      !is_finite(std::get<Cell>(own.state).value)) {
    return false;
  }
  ++key.leading_ranks;
  ++key.contributors;
  return true;
}

void Combiner::settle_readings(Key& key) {
  const auto has_source = [](const Partial& partial) { return partial.reading.source != 0; };
  if (std::ranges::none_of(key.pending.shares, has_source)) return;
  for (Partial& partial : std::exchange(key.pending.shares, {})) {
    if (std::exchange(partial.reading, {}).source == 0) {
      key.pending.add(std::move(partial));
    } else {
      add_to(key, std::move(partial));
    }
  }
}

void Combiner::take_contents(Key& key, std::span<Partial> partials) {
  for (Partial& partial : partials) {
    const auto* contents = std::get_if<proto::Contents>(&partial.state);
    if (contents == nullptr) continue;
    auto& totals = key.rare().contents;
    if (!totals) totals = std::make_unique<ContentTotals>();
    totals->add_rank(*contents, partials);
    Cell own{.weight = static_cast<double>(contents->size())};
    if (key.traits.per_rank || key.traits.headline) {
      for (const proto::Content& content : *contents)
        own.value = sum_of(own.value, content.squares);
    }
    partial.state = own;
  }
}

void Combiner::take_times(Key& key, std::span<Partial> partials) {
  for (Partial& partial : partials) {
    if (!has_data(partial)) continue;
    Cell& cell = std::get<Cell>(partial.state);
    StepTime& step_time = key.rare().step_time;
    if (partial.reducer == Reducer::timer) {
      key.rare().seconds += cell.value;
      divide_by_weight(partial);
    } else if (is_guest(key.pending_rank)) {
      // Guests come last. One keeps its own pace, so it gives what it would count in the job's
      // time.
      cell = {.weight = 1, .value = real_result(cell, Reducer::rate) * step_time.seconds()};
    } else {
      step_time.add(cell.weight, partial.end_time);
    }
  }
}

void Combiner::close_rank(Key& key) {
  settle_readings(key);
  auto& [plain, shares] = key.pending;
  if (const auto* spoiled = std::get_if<Spoiled>(&plain.state)) {
    key.rare().spoilers.add(key.pending_rank, spoiled->reason);
    return;
  }
  const bool has_plain = !std::holds_alternative<Absent>(plain.state);
  if (!shares.empty() && has_plain) shares.push_back(std::exchange(plain, {}));
  const auto partials = shares.empty() ? std::span(&plain, has_plain ? 1 : 0) : std::span(shares);
  if (partials.empty()) return;
  if ((!shares.empty() || plain.replicas > 1) && std::holds_alternative<Absent>(key.total.state)) {
    key.total = emptied(partials.front());
  }
  bool contributes = false;
  bool is_nonfinite = false;
  for (Partial& partial : partials) {
    if (!check_reducer(key, partial)) return;
    contributes = contributes || has_data(partial);
    is_nonfinite = is_nonfinite || has_nonfinite(partial);
  }
  if (key.leading_ranks == key.pending_position) {
    ++key.leading_ranks;
  } else {
    key.later_ranks.push_back(key.pending_position);
  }
  if (contributes) ++key.contributors;
  if (is_nonfinite) key.rare().nonfinite.push_back(key.pending_rank);
  take_contents(key, partials);
  if (key.traits.per_rank || key.traits.headline || partials[0].spec().finish == Finish::timer)
    keep_own_results(key, partials);
  if (partials[0].spec().needs_each_rank()) take_times(key, partials);
  for (Partial& partial : partials) add_to_total(key, std::move(partial));
}

void Combiner::keep_own_results(Key& key, std::span<const Partial> partials) {
  Partial own;
  for (Partial partial : partials) {
    partial.replicas = 1;
    if (partial.spec().needs_each_rank()) divide_by_weight(partial);
    fold(own, std::move(partial));
  }
  if (has_data(own) && own.reducer == Reducer::rate) std::get<Cell>(own.state).weight = 1;
  const Finish finish = own.spec().finish;
  if (key.traits.headline && has_data(own) && finish != Finish::timer &&
      finish != Finish::histogram)
    key.rare().extremes.add(key.pending_rank, own_results(own));
  if (key.traits.per_rank || finish == Finish::timer)
    key.rare().per_rank.emplace_back(key.pending_rank, std::move(own));
}

bool Combiner::check_reducer(Key& key, const Partial& partial) const {
  if (std::holds_alternative<Absent>(key.total.state) ||
      (agree(key.total, partial) && (!key.rare_parts || key.rare().reducers.agree()))) {
    return true;
  }
  Factions& reducers = key.rare().reducers;
  if (reducers.agree()) {
    Ranks earlier = ranks_in_total(key);
    if (earlier.empty()) earlier.push_back(key.pending_rank);
    for (const Rank rank : earlier) reducers.add(rank, reducer_text(key.total));
  }
  reducers.add(key.pending_rank, reducer_text(partial));
  return false;
}

void Combiner::add_to_total(Key& key, Partial&& partial) {
  const Fold how = partial.spec().fold;
  const bool first = std::holds_alternative<Absent>(key.total.state);
  if (how == Fold::checksum) key.rare().agreement.add(key.pending_rank, partial);
  if (how == Fold::checksum || how == Fold::text) {
    if (first) key.total = std::move(partial);
  } else if (partial.share.layout == 0 && partial.replicas == 1) {
    fold_unless_summable(key.total, std::move(partial));
  } else if (partial.share != proto::by_content) {
    key.rare().shards.add(std::move(partial));
  }
}

Ranks Combiner::ranks_in_total(const Key& key) const {
  Ranks ranks(ranks_.begin(), ranks_.begin() + key.leading_ranks);
  for (const std::uint32_t position : key.later_ranks) ranks.push_back(ranks_[position]);
  return ranks;
}

Combined Combiner::finish() && {
  Combined out;
  out.guests = std::ranges::count_if(ranks_, is_guest);
  out.ranks = std::ssize(ranks_) - out.guests;
  out.pass = highest_pass_;
  out.metrics.reserve(keys_.size());
  const std::vector<std::string> owned_names = names_by_owner(out);
  for (std::size_t i = 0; i < keys_.size(); ++i) {
    const std::string_view name = has_owners_ ? owned_names[i] : names_.names()[i];
    const std::size_t first_metric = out.metrics.size();
    close_rank(keys_[i]);
    finish_key(name, keys_[i], out);
    if (highest_pass_ > 0) add_pass(name, keys_[i], first_metric, out);
  }
  return out;
}

std::vector<std::string> Combiner::names_by_owner(Combined& out) const {
  std::vector<std::string> shown;
  if (!has_owners_) return shown;
  std::unordered_map<std::string_view, std::size_t> owners;
  for (const std::string_view name : names_.names()) ++owners[without_owner(name)];
  for (const std::string_view name : names_.names()) {
    const Rank holder = keys_[shown.size()].first_rank;
    const std::string_view plain = without_owner(name);
    if (owners[plain] == 1) {
      shown.emplace_back(plain);
      continue;
    }
    shown.push_back(name_beside_other_owners(name, holder));
    if (!was_open(name) || !out.errors.empty()) continue;
    out.errors.push_back(
        {std::string(plain),
         {FailureKind::invalid_data,
          {},
          fmt::format("the ranks hold different plain tensors under one name, and nothing shows "
                      "whether those are shards; each has keys of its own, such as {}",
                      quote(shown.back()))}});
  }
  return shown;
}

void Combiner::add_pass(std::string_view name, const Key& key, std::size_t first_metric,
                        Combined& out) {
  const auto add = [&](const auto& result) {
    if (key.pass != out.pass) out.passes.append(result, key.pass);
    if (key.rewinds_through >= 0) out.rewinds.append(result, key.rewinds_through);
  };
  if (first_metric == out.metrics.size()) add(name);
  for (const auto* item = out.metrics.begin() + first_metric; item != out.metrics.end(); ++item)
    add(item->first);
}

void Combiner::finish_key(std::string_view name, Key& key, Combined& out) const {
  const auto fail = [&](FailureKind kind, Ranks ranks, std::string message) {
    out.errors.push_back({std::string(name), {kind, std::move(ranks), std::move(message)}});
  };
  if (key.rare_parts) {
    const Rare& rare = key.rare();
    if (!rare.reducers.agree()) {
      return fail(FailureKind::mismatch, rare.reducers.at_fault(),
                  "the ranks disagree: " + rare.reducers.text());
    }
    if (!rare.spoilers.all().empty()) {
      return fail(FailureKind::invalid_data, rare.spoilers.everyone(), rare.spoilers.text());
    }
  }
  try {
    add_results(name, key, out);
  } catch (const InvalidData& error) {
    return fail(FailureKind::invalid_data, ranks_in_total(key), error.what());
  }
  if (key.contributors < out.ranks + out.guests) out.contributors.append(name, key.contributors);
  if (!key.rare_parts) return;
  if (!key.rare().nonfinite.empty()) out.nonfinite.append(name, shown_list(key.rare().nonfinite));
  if (key.traits.per_rank) add_per_rank(name, key, out);
  key.rare().extremes.append_to(out.extremes, stem_of(name, key.total.reducer));
}

void Combiner::add_results(std::string_view name, Key& key, Combined& out) const {
  Partial& total = key.total;
  key.totals.put_into(total);
  if (key.rare_parts) {
    Rare& rare = key.rare();
    if (rare.contents)
      fold_totals(total, {.reducer = total.reducer, .state = std::move(*rare.contents).finish()});
    std::move(rare.shards).fold_into(total, key.totals, world_size_);
    if (total.reducer == Reducer::rate && has_data(total))
      std::get<Cell>(total.state).weight = rare.step_time.seconds();
    if (const auto* spoiled = std::get_if<Spoiled>(&total.state))
      throw InvalidData(spoiled->reason);
  }
  switch (total.spec().finish) {
    case Finish::timer:
      if (has_data(total)) {
        return add_suffixed(name, total.reducer, finish_timer(name, key, out), out);
      }
      [[fallthrough]];
    case Finish::value:
    case Finish::mean:
    case Finish::root:
    case Finish::rate:
      if (auto result = result_of(total)) return out.metrics.append(name, std::move(*result));
      throw InvalidData(fmt::format("the {} over {} overflows int64; pass floats instead",
                                    name_of(total.reducer), ranks_text(ranks_in_total(key))));
    case Finish::stats:
      return add_suffixed(name, total.reducer, stats_of(total), out);
    case Finish::layer:
      return add_suffixed(name, total.reducer, layer_of(total), out);
    case Finish::quantiles:
      return add_suffixed(name, total.reducer, quantiles_of(total), out);
    case Finish::histogram:
      return add_suffixed(name, total.reducer, histogram_of(total), out);
    case Finish::agreement: {
      const Ranks ranks = key.rare().agreement.dissenters();
      if (!ranks.empty()) out.differs.append(name, shown_list(ranks));
      return out.metrics.append(name, ranks.empty());
    }
    case Finish::text:
      return out.text.append(name, std::move(std::get<proto::Text>(total.state).text));
  }
}

void Combiner::add_suffixed(std::string_view name, Reducer reducer, Results results,
                            Combined& out) const {
  for (auto& [suffix, value] : results) {
    std::string whole = suffixed(stem_of(name, reducer), suffix);
    if (whole != name && names_.contains(whole)) {
      throw InvalidData(
          fmt::format("{} would overwrite the key that ends in \"{}\"", name_of(reducer), suffix));
    }
    suffix = std::move(whole);
  }
  for (auto& [whole, value] : results) out.metrics.append(std::move(whole), std::move(value));
}

Results Combiner::finish_timer(std::string_view name, Key& key, Combined& out) {
  const auto seconds_in = [](const Partial& partial) {
    return real_result(std::get<Cell>(partial.state), Reducer::timer);
  };
  SectionTimes& times = out.timers.emplace_back(SectionTimes{std::string(name), {}});
  for (const auto& [rank, own] : key.rare().per_rank) {
    if (has_data(own)) times.seconds.emplace_back(rank, seconds_in(own));
  }
  const auto [slowest, longest] =
      *std::ranges::max_element(times.seconds, {}, &std::pair<Rank, double>::second);
  const double seconds = key.rare().seconds / static_cast<double>(times.seconds.size());
  std::erase_if(times.seconds, [](const auto& entry) { return is_guest(entry.first); });
  if (times.seconds.empty()) out.timers.pop_back();
  return {{"/mean", seconds_in(key.total)},
          {"/max", longest},
          {"/slowest_rank", as_shown(slowest)},
          {"/seconds", seconds}};
}

void Combiner::add_per_rank(std::string_view name, const Key& key, Combined& out) const {
  std::vector<std::pair<std::string, List>> columns;
  for (const auto& [rank, partial] : key.rare_parts->per_rank) {
    if (is_guest(rank)) break;
    const auto member =
        static_cast<std::size_t>(std::ranges::lower_bound(members_, rank) - members_.begin());
    Results results = own_results(partial);
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (i == columns.size()) columns.emplace_back(results[i].first, List(members_.size()));
      columns[i].second[member] = std::move(results[i].second);
    }
  }
  for (auto& [suffix, column] : columns) {
    out.per_rank.append(suffixed(stem_of(name, key.total.reducer), suffix), std::move(column));
  }
}

}  // namespace gatherd::core
