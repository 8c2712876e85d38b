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
/// For passes that must be put between those of two rows.
constexpr std::int64_t room_between_rows = std::int64_t{1} << 18U;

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
  // A few ranks that fill a gap in a pass of their own are no minority against a late row.
  const auto came_in_time = [](const Origin& early, const Origin& tardy) {
    return !early.late && tardy.late && early.has_value && !early.leg->may_repeat &&
           early.leg->source == tardy.leg->source && early.leg->pass > tardy.leg->pass &&
           early.leg->pass.first == tardy.leg->pass.first;
  };
  return came_in_time(*this, other) ||
         (!came_in_time(other, *this) && standing(*this) > standing(other));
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
  std::vector<RowValue> values;
  look_up(row, order, true, &values);
  return values;
}

void Timeline::note(const Row& row, std::int64_t order) { look_up(row, order, true, nullptr); }

std::vector<RowValue> Timeline::find(const Row& row, std::int64_t order) {
  std::vector<RowValue> values;
  look_up(row, order, false, &values);
  return values;
}

std::optional<PassOrder> Timeline::pass_of(const Label& label, std::int64_t order, bool adds) {
  const auto& [series, attempt, number, subpass] = label;
  if (number == 0 && subpass == 0) return PassOrder(attempt, first_pass);
  const auto next = labels_.lower_bound(label);
  if (next != labels_.end() && next->first == label) return PassOrder(attempt, next->second);
  if (!adds) return std::nullopt;
  const auto is_beside = [&](auto other) {
    return std::get<0>(other->first) == std::get<0>(label) &&
           std::get<1>(other->first) == std::get<1>(label);
  };
  if (next != labels_.end() && is_beside(next)) {
    const bool has_earlier = next != labels_.begin() && is_beside(std::prev(next));
    const std::int64_t earlier = has_earlier ? std::prev(next)->second : first_pass;
    if (const std::int64_t room = next->second - earlier; room > 1)
      order = earlier + std::max<std::int64_t>(room / 16, 1);
  }
  return PassOrder(attempt, labels_.emplace_hint(next, label, order)->second);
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

const std::shared_ptr<Leg>* Timeline::leg_of(Series& series, Curve* curve, Source source,
                                             PassOrder pass, bool adds) {
  if (curve != nullptr) {
    if (const auto known = curve->legs.find(pass); known != curve->legs.end())
      return &known->second;
    if (!adds) return nullptr;
  }
  Pass& whole = series.passes[pass];
  if (curve == nullptr && whole.other_keys) return &whole.other_keys;
  auto leg =
      std::make_shared<Leg>(Leg{.pass = pass, .source = source, .verdict = {.lap = whole.lap}});
  if (curve == nullptr) return &(whole.other_keys = leg);
  leg->was_judged = !whole.legs.empty() && curve->legs.empty();
  is_unsettled_ = is_unsettled_ || !leg->was_judged;
  whole.legs.emplace_back(curve, leg.get());
  ++leg_count_;
  return &(curve->legs[pass] = leg);
}

bool Timeline::extend(Curve& curve, Leg& leg, const Row& row, std::int64_t ranks) {
  const std::int64_t last = leg.steps.highest();
  const bool had_it = leg.steps.contains(row.step);
  if (!had_it) leg.steps.insert(row.step, most_stretches_for(key_count_));
  const auto& stretches = leg.steps.stretches();
  if (row.step == stretches[0].first) {
    leg.began = had_it ? std::max(leg.began, row.time) : row.time;
  } else if (stretches[0].last > stretches[0].first &&
             row.step == stretches[0].first + stretches[0].stride) {
    leg.went_on = row.time;
  }
  leg.ended = std::max(leg.ended, row.time);
  if (row.step == stretches[0].first) {
    Leg::FirstStep& first = leg.first_step;
    if (!had_it) first = {};
    if (row.late && (!row.amends || !first.is_late)) first.in_earlier_rows = first.ranks;
    first.is_late = row.late;
    ranks = first.ranks = first.in_earlier_rows + ranks;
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

void Timeline::look_up(const Row& row, std::int64_t order, bool adds,
                       std::vector<RowValue>* values) {
  // To settle also lets go of legs, so it must happen now and then, asked for or not.
  if (adds && leg_count_ > 4096 + (2 * legs_when_settled_)) {
    settle();
    is_unsettled_ = true;
  }
  const std::uint32_t number = series_of(row);
  Series& series = series_[number];
  const bool is_reduce = row.source == "reduce";
  const bool has_only_guests = row.ranks == 0 && row.guests > 0;
  const std::int64_t place = order * room_between_rows;
  std::optional<PassOrder> of_row =
      is_reduce ? PassOrder(row.attempt, first_pass)
                : pass_of({number, row.attempt, row.pass, row.subpass}, place, adds);
  if (is_reduce) {
    // A key that is new in this attempt joins the pass that the series is in.
    const auto next = series.passes.upper_bound({row.attempt, place});
    if (next != series.passes.begin()) of_row = std::max(of_row, {std::prev(next)->first});
  }
  const Lookup passes(row.passes);
  const Lookup contributors(row.contributors);
  const Lookup of_guests(row.of_guests);
  const Lookup rewinds(row.rewinds);
  if (values != nullptr) values->reserve(row.metrics.size());
  std::optional<PassOrder> noted;
  const auto note_pass = [&](PassOrder pass) {
    if (std::exchange(noted, pass) == pass) return;
    Pass& whole = series.passes[pass];
    // Past the steps that they came from, a few ranks' rows have all ranks again.
    if (row.left < 0 || row.step <= row.left) whole.ranks = std::max(whole.ranks, row.ranks);
    if (whole.first_step < 0) whole.first_step = row.step;
    whole.has_several_steps = whole.has_several_steps || row.step != whole.first_step;
  };
  const auto add_value = [&](Dict Row::* field, const Dict::Item& item, Source source) {
    const auto& key = item.first.as<std::string>();
    Curve* curve = curve_of(series, source, key, adds);
    std::optional<PassOrder> pass = of_row;
    if (is_reduce && of_row) {
      pass = pass_of_reduce(curve, row, {row.attempt, place}, *of_row, adds);
    } else if (const std::int64_t own = passes.number_or(key, row.pass); own != row.pass) {
      pass = pass_of({number, row.attempt, own, 0}, place, adds);
    }
    const auto* found = pass ? leg_of(series, curve, source, *pass, adds) : nullptr;
    if (found == nullptr) return;
    const std::shared_ptr<Leg>& leg = *found;
    if (adds) note_pass(leg->pass);
    leg->left = std::max(leg->left, rewinds.number_or(key, row.left));
    leg->may_repeat = leg->may_repeat || row.again || row.left < 0;
    const std::int64_t ranks = std::min(contributors.number_or(key, row.ranks), row.ranks);
    const bool comes_again =
        adds && curve != nullptr && extend(*curve, *leg, row, std::max<std::int64_t>(ranks, 1));
    if (values == nullptr) return;
    const bool has_value = field != &Row::errors && !item.second.is<None>();
    values->push_back(
        {field, &item, {leg, row.step, order, row.late, row.amends, has_value}, comes_again});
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
  if (!adds) return;
  std::int64_t& most = series.ranks[row.attempt];
  most = std::max(most, row.ranks);
  if (2 * row.ranks > most && !row.amends && !row.late && row.missing.empty())
    series.went_on_at = place;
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
  std::erase_if(labels_, [&](const auto& known) {
    const auto& [series, attempt, number, subpass] = known.first;
    return !series_[series].passes.contains({attempt, known.second});
  });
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
