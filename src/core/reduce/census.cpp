#include "core/reduce/census.h"

#include <fmt/format.h>

#include <algorithm>

namespace gatherd::core {
namespace {

using proto::Absent;
using proto::FailureKind;
using proto::Finish;
using proto::Spoiled;

/// What `per_rank` and `extremes` show of one rank's values.
Results own_results(const Partial& partial) try {
  return results_of(partial);
} catch (const InvalidData&) {
  return {};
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

void Census::add(std::span<const Rank> ranks, Partial&& partial) {
  if (ranks.data() != current_ranks_.data()) close_ranks();
  current_ranks_ = ranks;
  current_.add(std::move(partial));
}

void Census::add_with_numbers(std::span<const Rank> ranks, Partial&& partial) {
  if (!own_totals_) own_totals_ = std::make_unique<KeyTotals>();
  if (is_summable(partial)) own_totals_->add(partial);
  add(ranks, std::move(partial));
}

void Census::close_ranks() {
  if (current_ranks_.empty()) return;
  settle_readings();
  auto& [plain, shares] = current_;
  if (const auto* spoiled = std::get_if<Spoiled>(&plain.state)) {
    for (const Rank rank : current_ranks_) spoilers_.add(rank, spoiled->reason);
  } else if (!shares.empty()) {
    if (!std::holds_alternative<Absent>(plain.state)) shares.push_back(std::exchange(plain, {}));
    count_values(shares);
  } else if (!std::holds_alternative<Absent>(plain.state)) {
    count_values({&plain, 1});
  }
  plain.state = Absent{};
  shares.clear();
  current_ranks_ = {};
}

void Census::count_values(std::span<Partial> partials) {
  if (!check_reducers(partials)) return;
  if (reporters_.empty() || std::to_address(reporters_.back().end()) != current_ranks_.data())
    reporters_.push_back(current_ranks_.first(0));
  reporters_.back() = {reporters_.back().data(), std::to_address(current_ranks_.end())};
  if (std::ranges::any_of(partials, has_data)) contributors_ += std::ssize(current_ranks_);
  if (std::ranges::any_of(partials, has_nonfinite)) nonfinite_.push_back(current_ranks_.front());
  for (Partial& partial : partials) count_contents(partial, partials);
  if (traits.per_rank || traits.headline || total_.reducer == Reducer::timer)
    keep_own_results(partials);
  for (Partial& partial : partials) count(std::move(partial));
}

// The readings that are left have not been replaced, and so their numbers count.
void Census::settle_readings() {
  const auto has_source = [](const Partial& partial) { return partial.reading.source != 0; };
  if (std::ranges::none_of(current_.shares, has_source)) return;
  for (Partial& partial : std::exchange(current_.shares, {})) {
    if (std::exchange(partial.reading, {}).source == 0) {
      add(current_ranks_, std::move(partial));
    } else {
      add_with_numbers(current_ranks_, std::move(partial));
    }
  }
}

// From the first disagreement on, it only notes which reducer each rank has.
bool Census::check_reducers(std::span<const Partial> partials) {
  if (std::holds_alternative<Absent>(total_.state)) total_ = emptied(partials.front());
  auto odd = partials.begin();
  if (reducers_.agree()) {
    odd = std::ranges::find_if(partials, [&](const Partial& own) { return !agree(total_, own); });
    if (odd == partials.end()) return true;
    for (const Rank rank : reporters_.empty() ? Ranks{current_ranks_.front()} : reporters())
      reducers_.add(rank, reducer_text(total_));
  }
  for (const Rank rank : current_ranks_)
    reducers_.add(rank, reducer_text(*std::exchange(odd, partials.begin())));
  return false;
}

// What stays is a cell of the same squares, which counts only for the rank's own result.
void Census::count_contents(Partial& partial, std::span<const Partial> all) {
  const auto* contents = std::get_if<proto::Contents>(&partial.state);
  if (contents == nullptr) return;
  if (!contents_) contents_ = std::make_unique<ContentTotals>();
  contents_->add_rank(*contents, all);
  Cell own{.weight = static_cast<double>(contents->size())};
  if (traits.per_rank || traits.headline) {
    for (const proto::Content& content : *contents) own.value = sum_of(own.value, content.squares);
  }
  partial.state = own;
}

void Census::keep_own_results(std::span<const Partial> partials) {
  Partial own;
  for (Partial partial : partials) {
    partial.replicas = 1;
    if (partial.spec().needs_each_rank()) divide_by_weight(partial);
    fold(own, std::move(partial));
  }
  if (has_data(own) && own.reducer == Reducer::rate) std::get<Cell>(own.state).weight = 1;
  const Finish finish = own.spec().finish;
  if (traits.headline && has_data(own) && finish != Finish::timer && finish != Finish::histogram)
    extremes_.add(current_ranks_.front(), own_results(own));
  if (traits.per_rank || finish == Finish::timer)
    per_rank_.emplace_back(current_ranks_.front(), std::move(own));
}

void Census::count_time(Partial& partial) {
  Cell& cell = std::get<Cell>(partial.state);
  if (partial.reducer == Reducer::timer) {
    seconds_ += cell.value;
    divide_by_weight(partial);
  } else if (is_guest(current_ranks_.front())) {
    // A guest keeps its own pace, so it gives what it would count in the time of the job's step.
    // That is known by now, as guests come last.
    cell = {.weight = 1, .value = real_result(cell, Reducer::rate) * step_time_.seconds()};
  } else {
    step_time_.add(cell.weight, partial.end_time);
  }
}

void Census::count(Partial&& partial) {
  const Fold how = partial.spec().fold;
  if (partial.spec().needs_each_rank() && has_data(partial)) count_time(partial);
  if (how == Fold::checksum) {
    agreement_.add(current_ranks_.front(), partial);
  } else if (how == Fold::text) {
    const bool is_first_rank = reporters_.front().data() == current_ranks_.data();
    if (is_first_rank) total_ = std::move(partial);
  } else if (partial.share.layout == 0 && partial.replicas == 1) {
    fold_unless_summable(total_, std::move(partial));
  } else if (partial.share != proto::by_content) {
    shards_.add(std::move(partial), static_cast<std::uint32_t>(current_ranks_.size()));
  }
}

Ranks Census::reporters() const {
  Ranks all;
  for (const auto ranks : reporters_) all.insert(all.end(), ranks.begin(), ranks.end());
  return all;
}

void Census::finish(std::string_view name, const KeyTotals* totals, const Scope& scope,
                    Combined& out) {
  close_ranks();
  const auto fail = [&](FailureKind kind, Ranks ranks, std::string message) {
    out.errors.push_back({std::string(name), {kind, std::move(ranks), std::move(message)}});
  };
  if (!reducers_.agree()) {
    return fail(FailureKind::mismatch, reducers_.at_fault(),
                "the ranks disagree: " + reducers_.text());
  }
  if (!spoilers_.all().empty())
    return fail(FailureKind::invalid_data, spoilers_.everyone(), spoilers_.text());
  if (own_totals_ && totals != nullptr) {
    proto::Writer encoded;
    totals->encode(encoded);
    proto::Reader in(encoded.view());
    own_totals_->merge(in);
  }
  try {
    add_results(name, total_of(own_totals_ ? *own_totals_ : *totals, scope.world_size), scope, out);
  } catch (const InvalidData& error) {
    return fail(FailureKind::invalid_data, reporters(), error.what());
  }
  if (contributors_ < out.ranks + out.guests) out.contributors.append(name, contributors_);
  if (!nonfinite_.empty()) out.nonfinite.append(name, shown_list(nonfinite_));
  if (traits.per_rank) add_per_rank(name, scope.members, out);
  if (traits.headline) extremes_.append_to(out.extremes, stem_of(name, total_.reducer));
}

Partial Census::total_of(const KeyTotals& totals, std::size_t world_size) const {
  Partial total = total_;
  totals.put_into(total);
  if (contents_) fold_totals(total, {.reducer = total.reducer, .state = contents_->finish()});
  shards_.fold_into(total, totals, world_size);
  if (total.reducer == Reducer::rate && has_data(total))
    std::get<Cell>(total.state).weight = step_time_.seconds();
  if (const auto* spoiled = std::get_if<Spoiled>(&total.state)) throw InvalidData(spoiled->reason);
  return total;
}

void Census::add_results(std::string_view name, Partial&& total, const Scope& scope,
                         Combined& out) const {
  const proto::ReducerSpec& spec = total.spec();
  if (spec.finish == Finish::text)
    return out.text.append(name, std::move(std::get<proto::Text>(total.state).text));
  if (spec.finish == Finish::agreement) {
    const Ranks ranks = agreement_.dissenters();
    if (!ranks.empty()) out.differs.append(name, shown_list(ranks));
    return out.metrics.append(name, ranks.empty());
  }
  const bool has_times = spec.finish == Finish::timer && has_data(total);
  if (keeps_cell(spec.fold) && !has_times) {
    if (auto result = result_of(total)) return out.metrics.append(name, std::move(*result));
    throw InvalidData(fmt::format("the {} over {} overflows int64; pass floats instead", spec.name,
                                  ranks_text(reporters())));
  }
  Results results = has_times ? results_of_timer(name, total, out) : results_of(total);
  for (auto& [suffix, value] : results) {
    std::string whole = std::string(stem_of(name, total.reducer)).append(suffix);
    if (whole != name && scope.names.contains(whole)) {
      throw InvalidData(
          fmt::format("{} would overwrite the key that ends in \"{}\"", spec.name, suffix));
    }
    suffix = std::move(whole);
  }
  for (auto& [whole, value] : results) out.metrics.append(std::move(whole), std::move(value));
}

Results Census::results_of_timer(std::string_view name, const Partial& total, Combined& out) const {
  const auto seconds_in = [](const Partial& partial) {
    return real_result(std::get<Cell>(partial.state), Reducer::timer);
  };
  SectionTimes& times = out.timers.emplace_back(SectionTimes{std::string(name), {}});
  for (const auto& [rank, own] : per_rank_) {
    if (has_data(own)) times.seconds.emplace_back(rank, seconds_in(own));
  }
  const auto [slowest, longest] =
      *std::ranges::max_element(times.seconds, {}, &std::pair<Rank, double>::second);
  const double seconds = seconds_ / static_cast<double>(times.seconds.size());
  std::erase_if(times.seconds, [](const auto& entry) { return is_guest(entry.first); });
  if (times.seconds.empty()) out.timers.pop_back();
  return {{"/mean", seconds_in(total)},
          {"/max", longest},
          {"/slowest_rank", as_shown(slowest)},
          {"/seconds", seconds}};
}

void Census::add_per_rank(std::string_view name, const Ranks& members, Combined& out) const {
  std::vector<std::pair<std::string, List>> columns;
  for (const auto& [rank, partial] : per_rank_) {
    if (is_guest(rank)) break;
    const auto member =
        static_cast<std::size_t>(std::ranges::lower_bound(members, rank) - members.begin());
    Results results = own_results(partial);
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (i == columns.size()) columns.emplace_back(results[i].first, List(members.size()));
      columns[i].second[member] = std::move(results[i].second);
    }
  }
  for (auto& [suffix, column] : columns)
    out.per_rank.append(std::string(stem_of(name, total_.reducer)) + suffix, std::move(column));
}

}  // namespace gatherd::core
