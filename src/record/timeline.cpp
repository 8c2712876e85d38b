#include "record/timeline.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <tuple>
#include <unordered_map>

#include "record/curves.h"
#include "record/going_back.h"

namespace gatherd::record {
namespace {

/// Comes before the order of any row.
constexpr std::int64_t first_pass = -1;

/// A dict's values by key, for rows with too many keys to search.
class Lookup {
 public:
  explicit Lookup(const Dict& dict) {
    for (const auto& [key, value] : dict) values_.emplace(key.as<std::string>(), &value);
  }

  [[nodiscard]] const Value* find(std::string_view key) const {
    if (values_.empty()) return nullptr;
    const auto found = values_.find(key);
    return found != values_.end() ? found->second : nullptr;
  }
  [[nodiscard]] std::int64_t number_or(std::string_view key, std::int64_t absent) const {
    const Value* value = find(key);
    return value != nullptr && value->is<std::int64_t>() ? value->as<std::int64_t>() : absent;
  }

 private:
  std::unordered_map<std::string_view, const Value*> values_;
};

/// True if that is news.
bool note_ranks(Leg& leg, std::int64_t ranks, std::int64_t step) {
  auto& known = leg.first_steps_by_ranks;
  const auto as_many = std::ranges::lower_bound(known, std::pair(ranks, INT64_MIN));
  if (as_many != known.end() && as_many->second <= step) return false;
  std::erase_if(known, [&](const auto& old) { return old.first <= ranks && old.second >= step; });
  known.insert(std::ranges::lower_bound(known, std::pair(ranks, step)), {ranks, step});
  return true;
}

/// Rows of `reduce` come from all ranks at once and in order, so the steps themselves tell.
PassOrder pass_of_reduce(const Timeline::Curve* curve, const Row& row, PassOrder own,
                         PassOrder of_row, bool adds) {
  if (curve == nullptr) return of_row;
  const auto next = curve->legs.upper_bound(own);
  if (next == curve->legs.begin() || std::prev(next)->first.first != row.attempt) return of_row;
  const Leg& leg = *std::prev(next)->second;
  return adds && row.step <= leg.steps.highest() ? own : leg.pass;
}

}  // namespace

bool Leg::is_replaced_at(std::int64_t step) const {
  return std::ranges::any_of(verdict.replaced, [&](const StepRange& range) {
    return range.first <= step && step <= range.last;
  });
}

bool Leg::is_undecided_at(std::int64_t step) const {
  const std::int64_t last = steps.highest();
  return is_latest && last <= verdict.old_curve.last &&
         (step == last || last <= verdict.old_curve.first);
}

std::int64_t Leg::first_step_by_most_of(std::int64_t ranks) const {
  const auto most =
      std::ranges::lower_bound(first_steps_by_ranks, std::pair(1 + (ranks / 2), INT64_MIN));
  return most != first_steps_by_ranks.end() ? most->second : no_step;
}

bool Origin::outranks(const Origin& other) const {
  // A late row lacks what the rows before it had, so of those the first stays.
  const auto standing = [](const Origin& origin) {
    const Leg& of = *origin.leg;
    return std::tuple(origin.has_value || origin.amends, origin.is_the_jobs(), of.pass.first,
                      of.source, of.pass.second, !origin.late, origin.amends,
                      origin.late && !origin.amends ? -origin.order : origin.order);
  };
  return standing(*this) > standing(other);
}

std::uint32_t Timeline::series_of(const Row& row) {
  const std::uint32_t number =
      row.group ? series_names_.intern(fmt::format("{} {} {}{}", fmt::join(row.group->ranks, ","),
                                                   row.phase.size(), row.phase, row.group->name))
                : series_names_.intern("/" + row.phase);
  if (number == series_.size()) {
    series_.emplace_back().phase = row.phase;
    series_.back().prefix = series_prefix(row);
  }
  return number;
}

void Timeline::note_launch(std::uint32_t attempt, Launch launch) {
  Launch& known = launches_[attempt];
  if (known != launch) is_unsettled_ = true;
  known = std::move(launch);
}

std::vector<RowValue> Timeline::add(const Row& row, std::int64_t order) {
  // To settle also lets go of legs, so it must happen now and then, asked for or not.
  if (leg_count_ > 4096 + (2 * legs_when_settled_)) {
    settle();
    is_unsettled_ = true;
  }
  return values_of(row, order, true);
}

std::vector<RowValue> Timeline::find(const Row& row, std::int64_t order) {
  return values_of(row, order, false);
}

std::optional<PassOrder> Timeline::pass_of(std::uint32_t series, const Row& row,
                                           std::int64_t number, std::int64_t order, bool adds) {
  if (number == 0) return PassOrder(row.attempt, first_pass);
  auto& passes = series_[series].passes;
  Tries& tries = tries_[{series, row.attempt, row.since, number}];
  if (row.visit == 0) {
    // It belongs to the last try before it, whether or not the pass went on from that.
    const auto next = std::ranges::upper_bound(tries.orders, order);
    if (row.late && row.step == row.since && next != tries.orders.begin())
      return PassOrder(row.attempt, std::min(*(next - 1), tries.went_on.value_or(order)));
    if (!tries.went_on) {
      // A try that the job has long left behind is not the one that it goes on from.
      const bool is_recent =
          !tries.orders.empty() &&
          std::none_of(passes.upper_bound({row.attempt, tries.orders.back()}),
                       passes.upper_bound({row.attempt, order}),
                       [](const auto& later) { return later.second.has_several_steps; });
      tries.went_on = is_recent ? tries.orders.back() : order;
    }
    return PassOrder(row.attempt, *tries.went_on);
  }
  if (adds && (!row.amends || row.visit > tries.last_visit)) {
    tries.last_visit = row.visit;
    passes[{row.attempt, tries.orders.emplace_back(order)}].visit = row.visit;
  }
  const auto end = std::ranges::upper_bound(tries.orders, order);
  for (const std::int64_t earlier :
       std::ranges::subrange(tries.orders.begin(), end) | std::views::reverse) {
    const auto pass = passes.find({row.attempt, earlier});
    if (pass != passes.end() && pass->second.visit == row.visit) return pass->first;
    if (!row.amends) break;
  }
  return std::nullopt;
}

Timeline::Curve* Timeline::curve_of(Series& series, Source source, std::string_view key,
                                    bool adds) {
  core::NameIndex& keys = series.keys.at(static_cast<std::size_t>(source));
  std::deque<Curve>& curves = series.curves.at(static_cast<std::size_t>(source));
  if ((key_count_ == most_keys || !adds) && !keys.contains(key)) return nullptr;
  const std::uint32_t number = keys.intern(key);
  if (number == curves.size()) {
    curves.push_back({keys.names()[number]});
    ++key_count_;
  }
  return &curves[number];
}

std::shared_ptr<Leg> Timeline::leg_of(Series& series, Curve* curve, Source source, PassOrder pass,
                                      bool adds) {
  if (curve != nullptr) {
    if (const auto known = curve->legs.find(pass); known != curve->legs.end()) return known->second;
    if (!adds) return nullptr;
  }
  Pass& whole = series.passes[pass];
  if (curve == nullptr && whole.other_keys) return whole.other_keys;
  auto leg =
      std::make_shared<Leg>(Leg{.pass = pass, .source = source, .verdict = {.lap = whole.lap}});
  if (curve == nullptr) return whole.other_keys = leg;
  leg->was_judged = !whole.legs.empty() && curve->legs.empty();
  is_unsettled_ = is_unsettled_ || !leg->was_judged;
  whole.legs.emplace_back(curve, leg.get());
  ++leg_count_;
  return curve->legs[pass] = leg;
}

bool Timeline::extend(Curve& curve, Leg& leg, const Row& row, std::int64_t ranks) {
  const std::int64_t last = leg.steps.highest();
  const bool had_it = leg.steps.contains(row.step);
  if (!had_it) leg.steps.insert(row.step, most_stretches_for(key_count_));
  const auto& stretches = leg.steps.stretches();
  // A row has the time of its last call, which may be a guest's, long after.
  const bool tells_time = !had_it || row.guests == 0;
  if (tells_time && row.step == stretches[0].first) {
    leg.began = row.time;
  } else if (tells_time && stretches[0].last > stretches[0].first &&
             row.step == stretches[0].first + stretches[0].stride) {
    leg.went_on = row.time;
  }
  if (tells_time && row.step >= last) leg.ended = row.time;
  // The ranks of a late row come on top of those that were in time.
  if (row.late && had_it && row.step == stretches[0].first) {
    const auto& known = leg.first_steps_by_ranks;
    if (!row.amends) leg.ranks_before_late_row = known.front().first;
    ranks += leg.ranks_before_late_row;
  }
  const bool has_new_ranks = note_ranks(leg, ranks, row.step);
  if (curve.latest != nullptr) curve.latest->is_latest = false;
  curve.latest = &leg;
  leg.is_latest = true;
  if (curve.legs.size() > 1 && !is_unsettled_) {
    const core::StepSet& old = curve.before_last_leg;
    is_unsettled_ = has_new_ranks || (!had_it && leg.verdict.old_curve.last >= 0 &&
                                      (last == stretches[0].first || old.contains(last)));
  }
  return had_it;
}

std::vector<RowValue> Timeline::values_of(const Row& row, std::int64_t order, bool adds) {
  const std::uint32_t number = series_of(row);
  Series& series = series_[number];
  const bool is_reduce = row.source == "reduce";
  const bool has_only_guests = row.ranks == 0 && row.guests > 0;
  std::optional<PassOrder> of_row = pass_of(number, row, is_reduce ? 0 : row.pass, order, adds);
  if (is_reduce) {
    // A key that is new in this attempt joins the pass that the series is in.
    const auto next = series.passes.upper_bound({row.attempt, order});
    if (next != series.passes.begin()) of_row = std::max(of_row, {std::prev(next)->first});
  }
  const Lookup passes(row.passes);
  const Lookup contributors(row.contributors);
  const Lookup of_guests(row.of_guests);
  const Lookup rewinds(row.rewinds);
  std::vector<RowValue> values;
  values.reserve(row.metrics.size());
  std::optional<PassOrder> noted;
  const auto note_pass = [&](PassOrder pass) {
    if (std::exchange(noted, pass) == pass) return;
    Pass& whole = series.passes[pass];
    whole.ranks = std::max(whole.ranks, row.ranks);
    if (whole.first_step < 0) whole.first_step = row.step;
    whole.has_several_steps = whole.has_several_steps || row.step != whole.first_step;
  };
  const auto add_value = [&](Dict Row::* field, const Dict::Item& item, Source source) {
    const auto& key = item.first.as<std::string>();
    Curve* curve = curve_of(series, source, key, adds);
    std::optional<PassOrder> pass = of_row;
    if (is_reduce && of_row) {
      pass = pass_of_reduce(curve, row, {row.attempt, order}, *of_row, adds);
    } else if (const std::int64_t own = passes.number_or(key, row.pass); own != row.pass) {
      const std::uint32_t of_series = number;
      pass = pass_of(of_series, row, own, order, adds);
    }
    auto leg = pass ? leg_of(series, curve, source, *pass, adds) : nullptr;
    if (!leg) return;
    if (adds) note_pass(leg->pass);
    leg->left = std::max(leg->left, rewinds.number_or(key, -1));
    const std::int64_t ranks = std::min(contributors.number_or(key, row.ranks), row.ranks);
    const bool comes_again =
        adds && curve != nullptr && extend(*curve, *leg, row, std::max<std::int64_t>(ranks, 1));
    const bool has_value = field != &Row::errors && !item.second.is<None>();
    values.push_back({field,
                      &item,
                      {std::move(leg), row.step, order, row.late, row.amends, has_value},
                      comes_again});
  };
  for (const auto field : {&Row::metrics, &Row::text, &Row::errors}) {
    for (const Dict::Item& item : row.*field) {
      const Value* guests_own = of_guests.find(item.first.as<std::string>());
      if (has_only_guests || (guests_own != nullptr && *guests_own == item.second)) {
        add_value(field, item, Source::guests);
        continue;
      }
      add_value(field, item, is_reduce ? Source::reduce : Source::log);
      if (guests_own == nullptr || field != &Row::metrics) continue;
      const auto* const shared = std::ranges::find(row.of_guests, item.first, &Dict::Item::first);
      add_value(&Row::of_guests, *shared, Source::guests);
    }
  }
  if (!adds) return values;
  std::int64_t& most = series.ranks[row.attempt];
  most = std::max(most, row.ranks);
  if (2 * row.ranks > most && !row.amends && !row.late && row.missing.empty())
    series.went_on_at = order;
  return values;
}

// A key that is logged at one step over and over would otherwise have a leg for each time.
void Timeline::forget_repeated_tries(Series& series, Curve& curve) {
  if (curve.legs.size() < 4) return;
  const auto is_a_try = [&](const Leg& leg) {
    return !series.passes.at(leg.pass).has_several_steps;
  };
  for (auto old = std::next(curve.legs.begin()); std::next(old, 2) != curve.legs.end();) {
    Leg& leg = *old->second;
    const Leg& next = *std::next(old)->second;
    const std::int64_t step = leg.steps.highest();
    if (!is_a_try(leg) || !is_a_try(next) || next.steps.highest() != step || leg.is_latest ||
        next.verdict.jobs_from > step || next.verdict.lap != leg.verdict.lap) {
      ++old;
      continue;
    }
    leg.verdict.replaced = {{0, no_step}};
    Pass& pass = series.passes.at(leg.pass);
    std::erase(pass.legs, std::pair(&curve, &leg));
    if (pass.legs.empty()) series.passes.erase(leg.pass);
    series.rewound = {std::min(series.rewound.first, step), std::max(series.rewound.last, step)};
    old = curve.legs.erase(old);
    --leg_count_;
  }
}

void Timeline::settle() {
  Ruling ruling = apply_rule(series_, launches_, most_stretches_for(key_count_));
  goings_back_ = std::move(ruling.goings_back);
  revision_ += ruling.revises ? 1 : 0;
  has_laps_ = ruling.has_laps;
  for (Series& series : series_) {
    for (auto& curves : series.curves) {
      for (Curve& curve : curves) forget_repeated_tries(series, curve);
    }
  }
  for (auto& [label, tries] : tries_) {
    std::erase_if(tries.orders, [&, of = label](std::int64_t order) {
      return !series_[std::get<0>(of)].passes.contains({std::get<1>(of), order});
    });
  }
  legs_when_settled_ = leg_count_;
  is_unsettled_ = false;
}

void Timeline::stop_waiting() {
  for (Series& series : series_) {
    for (auto& curves : series.curves) {
      for (Curve& curve : curves) {
        if (curve.latest != nullptr) std::exchange(curve.latest, nullptr)->is_latest = false;
      }
    }
  }
}

std::optional<Origin> Timeline::rival_of(std::uint32_t series, const RowValue& value) const {
  const Series& all = series_[series];
  const Origin& own = value.origin;
  std::optional<Origin> best;
  for (std::size_t source = 0; source < all.keys.size(); ++source) {
    const auto key = all.keys.at(source).find(value.key());
    if (!key) continue;
    for (const auto& [pass, leg] : all.curves.at(source)[*key].legs | std::views::reverse) {
      if (leg->verdict.lap < own.lap()) break;
      const Origin other{leg, own.step};
      if (leg != own.leg && other.lap() == own.lap() && leg->steps.contains(own.step) &&
          !other.is_replaced() && (!best || other.outranks(*best)))
        best = other;
    }
  }
  return best;
}

}  // namespace gatherd::record
