#include "record/going_back.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <unordered_map>

namespace gatherd::record {
namespace {

using Curve = Timeline::Curve;
using Pass = Timeline::Pass;
using Series = Timeline::Series;

/// A leg that goes on filling gaps is looked at for this many steps.
constexpr int most_steps_compared = 1 << 16;

/// What the passes so far have left of one key.
struct Progress {
  std::uint32_t lap = 0;
  /// The current steps of that lap.
  core::StepSet steps{};
  /// The last leg that was the job's.
  const Leg* previous = nullptr;
  /// When the job last logged it.
  double last_time = 0;
  /// An attempt, and how many ranks log the key in it.
  std::optional<std::pair<std::uint32_t, std::int64_t>> ranks{};
};

struct Rewind {
  std::uint32_t series;
  PassOrder pass;
  std::int64_t step;
};

/// One key's part in the pass that is being judged.
struct Part {
  Curve* curve;
  const Leg* leg;
  Progress* progress;
  Leg::Verdict* verdict;
  /// The step from which it goes over its old curve again, or `no_step`.
  std::int64_t back_at = no_step;

  [[nodiscard]] bool has_curve() const { return progress->previous != nullptr; }
  [[nodiscard]] bool goes_back() const { return back_at != no_step; }
  [[nodiscard]] bool goes_into_middle() const {
    return goes_back() && back_at > progress->steps.lowest();
  }
  [[nodiscard]] bool begins_attempt() const {
    return has_curve() && progress->previous->pass.first != leg->pass.first;
  }
};

/// The first of the leg's steps from `from` on that `old` has, or `no_step`.
std::int64_t first_repeat(const Leg& leg, std::int64_t from, const core::StepSet& old) {
  for (int compared = 0; compared < most_steps_compared; ++compared) {
    const auto step = leg.steps.first_from(from);
    const auto old_step = step ? old.first_from(*step) : std::nullopt;
    if (!old_step) break;
    if (old_step == step) return *old_step;
    from = *old_step;
  }
  return no_step;
}

bool has_in_its_attempt(const Part& part, std::int64_t step) {
  const auto& legs = part.curve->legs;
  return std::any_of(legs.lower_bound({part.leg->pass.first, INT64_MIN}), legs.find(part.leg->pass),
                     [&](const auto& earlier) { return earlier.second->steps.contains(step); });
}

/// Goes through each series' passes once, in their order.
class Sweep {
 public:
  /// Keys also go back as part of what happens in other series, which an `earlier` sweep has found.
  Sweep(std::deque<Series>& all_series, const std::map<std::uint32_t, Launch>& launches,
        std::size_t most_stretches, const Sweep* earlier)
      : launches_(launches), most_stretches_(most_stretches), earlier_(earlier) {
    // An attempt's first lap may turn out to be part of a rewind, so that takes a sweep more.
    if (earlier != nullptr && earlier->earlier_ != nullptr) restarted_of_all_ = earlier->restarted;
    for (std::uint32_t number = 0; number < all_series.size(); ++number) {
      Series& series = all_series[number];
      series_ = number;
      series_lap_.reset();
      restarted_ = restarted_of_all_;
      for (auto& [order, pass] : series.passes) judge(series, order, pass);
      progress_.clear();
      restarted.merge(restarted_);
    }
  }

  [[nodiscard]] bool has_rewinds() const { return !rewinds_.empty(); }

  std::unordered_map<const Leg*, Leg::Verdict> verdicts;
  std::vector<GoingBack> goings_back;
  bool has_laps = false;
  /// The attempts that began with a lap.
  std::set<std::uint32_t> restarted;

 private:
  [[nodiscard]] Launch launch(const Leg& leg) const {
    const auto known = launches_.find(leg.pass.first);
    return known != launches_.end() ? known->second : Launch{};
  }
  [[nodiscard]] bool is_same_launch(const Part& part) const {
    return launch(*part.progress->previous).identity == launch(*part.leg).identity;
  }
  [[nodiscard]] bool follows_a_broken_attempt(const Part& part) const {
    return part.begins_attempt() && !launch(*part.progress->previous).has_completed;
  }

  static std::int64_t ranks_that_log(const Part& part) {
    auto& known = part.progress->ranks;
    const std::uint32_t attempt = part.leg->pass.first;
    if (known && known->first == attempt) return known->second;
    std::int64_t ranks = 0;
    const auto& legs = part.curve->legs;
    for (auto it = legs.find(part.leg->pass); it != legs.end() && it->first.first == attempt; ++it)
      ranks = std::max(ranks, it->second->first_steps_by_ranks.back().first);
    return known.emplace(attempt, ranks).second;
  }

  /// A key goes back when most of its ranks repeat a step, and their next is within the old curve.
  void find_where_it_goes_back(Part& part) const {
    if (!part.has_curve()) return;
    const core::StepSet& old = part.progress->steps;
    const std::int64_t from = part.verdict->jobs_from;
    if (from > old.highest()) return;
    const std::int64_t step =
        follows_a_broken_attempt(part) ? from : first_repeat(*part.leg, from, old);
    // After a crash, the values that fill one gap can be in the rows of several passes.
    if (!part.leg->may_repeat && has_in_its_attempt(part, step)) return;
    if (part.leg->steps.first_after(step).value_or(no_step) <= old.highest()) part.back_at = step;
  }

  /// `first` is the key that went back first. The others may only have been taken along.
  [[nodiscard]] bool is_rewind(const Part& first, const std::vector<Part>& parts) const {
    if (follows_a_broken_attempt(first) && is_same_launch(first)) return true;
    if (std::ranges::any_of(parts, [&](const Part& part) {
          return part.goes_into_middle() && part.back_at <= first.back_at;
        }))
      return true;
    if (earlier_ == nullptr) return false;
    const Leg& leg = *first.leg;
    const auto& others = earlier_->rewinds_;
    for (auto other = others.upper_bound({leg.pass.first, first.progress->last_time});
         other != others.end() &&
         other->first <= std::pair(leg.pass.first, std::max(leg.began, leg.went_on));
         ++other) {
      const Rewind& rewind = other->second;
      // The time is that of the slowest rank which took part, so the order of passes says more.
      if (rewind.series == series_ && rewind.pass > leg.pass) continue;
      if (other->first.second <= leg.began || rewind.step <= first.back_at) return true;
    }
    return false;
  }

  /// In an attempt that has begun a lap, a curve goes on only if the same job goes on with it.
  [[nodiscard]] bool starts_over_with_attempt(const Part& part) const {
    return part.begins_attempt() && restarted_.contains(part.leg->pass.first) &&
           (!is_same_launch(part) || part.leg->steps.lowest() <= part.progress->steps.highest());
  }

  std::vector<Part> parts_of(const Pass& pass) {
    std::vector<Part> parts;
    for (const auto& [curve, leg] : pass.legs) {
      if (leg->source == Source::guests) continue;
      Part& part = parts.emplace_back(Part{curve, leg, &progress_[curve], &verdicts[leg]});
      const std::int64_t ranks = ranks_that_log(part);
      if (part.has_curve()) part.verdict->jobs_from = leg->first_step_by_most_of(ranks);
      // Past the steps that they came from, its ranks share their rows with the others.
      const bool has_caught_up = leg->left >= 0 && part.verdict->jobs_from > leg->left;
      if (has_caught_up && leg->steps.highest() > leg->left)
        part.verdict->jobs_from = leg->left + 1;
      if (part.begins_attempt()) {
        const std::int64_t end = part.progress->steps.highest();
        if (part.verdict->jobs_from > end) part.verdict->jobs_from = std::min(end, no_step - 1) + 1;
      }
      if (!has_caught_up) find_where_it_goes_back(part);
    }
    return parts;
  }

  /// Returns the lap of the pass.
  std::uint32_t assign_laps(std::vector<Part>& parts, PassOrder order, bool is_lap, bool by_most) {
    const bool opens_attempt = order.second < 0;
    const auto starts_over = [&](const Part& part) {
      const bool takes_part = by_most || part.verdict->jobs_from != no_step;
      return part.has_curve() && takes_part &&
             ((is_lap && !opens_attempt) || starts_over_with_attempt(part));
    };
    std::optional<std::uint32_t> newest;
    for (const Part& part : parts) {
      if (part.has_curve())
        newest = std::max(newest.value_or(0), part.progress->lap + (starts_over(part) ? 1 : 0));
    }
    const bool has_new_keys_only =
        !newest && series_lap_ && opens_attempt && restarted_.contains(order.first);
    const std::uint32_t lap =
        newest.value_or(series_lap_.value_or(0) + (has_new_keys_only ? 1 : 0));
    for (Part& part : parts) {
      Progress& progress = *part.progress;
      const bool was_left_out = progress.lap < lap && by_most && !opens_attempt;
      if (!part.has_curve() || starts_over(part) || was_left_out) {
        progress.lap = lap;
        progress.steps = {};
        part.back_at = no_step;
        part.verdict->jobs_from = 0;
      }
      part.verdict->lap = progress.lap;
    }
    series_lap_ = std::max(series_lap_.value_or(0), lap);
    has_laps = has_laps || lap > 0;
    return lap;
  }

  void go_on(const Part& part, bool by_all) const {
    Progress& progress = *part.progress;
    core::StepSet& steps = progress.steps;
    if (part.goes_back()) {
      // While other ranks go on in the older pass, this key's later steps share their rows.
      const std::int64_t last = by_all || part.leg->left < 0 ? no_step : part.leg->left;
      part.verdict->rewinds = {part.back_at, last};
      steps.erase(part.back_at, last);
    } else if (steps.highest() >= 0) {
      part.verdict->old_curve = {steps.lowest(), steps.highest()};
      if (part.curve->legs.rbegin()->second.get() == part.leg) part.curve->before_last_leg = steps;
    }
    if (part.verdict->jobs_from == no_step) return;
    steps.insert_all(part.leg->steps, most_stretches_, most_steps_compared);
    progress.previous = part.leg;
    progress.last_time = std::max({progress.last_time, part.leg->began, part.leg->ended});
  }

  void judge(const Series& series, PassOrder order, Pass& pass) {
    const auto known = series.ranks.find(order.first);
    const std::int64_t ranks = known != series.ranks.end() ? known->second : 0;
    const bool by_most = pass.ranks == 0 || 2 * pass.ranks > ranks;
    std::vector<Part> parts = parts_of(pass);
    std::optional<GoingBack> news;
    const auto tell = [&](GoingBack::Kind kind, const Part& part, std::int64_t step) {
      if (!news)
        news = {kind, order,           series_,        {step, part.progress->steps.highest()},
                0,    part.leg->began, part.curve->key};
      ++news->keys;
    };
    const auto first = std::ranges::min_element(parts, {}, [](const Part& part) {
      return std::tuple(!part.goes_back(), part.leg->began, part.back_at);
    });
    const bool goes_back = first != parts.end() && first->goes_back();
    const bool is_lap = goes_back && !is_rewind(*first, parts);
    if (is_lap && first->begins_attempt()) restarted_.insert(order.first);
    if (goes_back) tell(is_lap ? GoingBack::lap : GoingBack::rewind, *first, first->back_at);
    std::map<std::int64_t, double> times_by_step;
    for (const Part& part : parts) {
      if (part.goes_into_middle() && !is_lap)
        times_by_step[part.back_at] = std::max(times_by_step[part.back_at], part.leg->began);
      if (goes_back && news) {
        news->keys += part.goes_back() && &part != &*first ? 1 : 0;
        // A key that few ranks have at any one step goes along with the job.
        if (by_most) part.verdict->jobs_from = std::min(part.verdict->jobs_from, first->back_at);
      } else if (part.verdict->jobs_from > 0) {
        const std::int64_t step = first_repeat(*part.leg, 0, part.progress->steps);
        if (step < part.verdict->jobs_from) tell(GoingBack::minority, part, step);
      }
    }
    for (const auto& [step, time] : times_by_step)
      rewinds_.emplace(std::pair(order.first, time), Rewind{series_, order, step});
    pass.lap = assign_laps(parts, order, is_lap, by_most);
    for (const Part& part : parts) go_on(part, pass.ranks >= ranks);
    for (const auto& [curve, leg] : pass.legs) {
      if (leg->source == Source::guests) verdicts[leg] = {pass.lap, by_most ? 0 : no_step};
    }
    if (pass.other_keys) pass.other_keys->verdict = {pass.lap, by_most ? 0 : no_step};
    if (!news) return;
    news->in_lap = pass.lap;
    goings_back.push_back(*news);
  }

  const std::map<std::uint32_t, Launch>& launches_;
  std::size_t most_stretches_;
  const Sweep* earlier_;
  std::unordered_map<const Curve*, Progress> progress_;
  std::uint32_t series_ = 0;
  /// Empty before the series' first pass.
  std::optional<std::uint32_t> series_lap_;
  /// Those that the earlier sweep found, and with them those of the present series.
  std::set<std::uint32_t> restarted_of_all_;
  std::set<std::uint32_t> restarted_;
  /// By attempt and time, when keys went back into the middle of their curves.
  std::multimap<std::pair<std::uint32_t, double>, Rewind> rewinds_;
};

/// Hands the legs their verdicts, each with what the later legs replace. True if that revises one.
bool deliver(Sweep& sweep, Series& series, const Curve& curve) {
  bool revises = false;
  std::vector<StepRange> replaced;
  std::optional<std::uint32_t> lap;
  std::optional<std::uint32_t> attempt;
  for (const auto& [order, leg] : curve.legs | std::views::reverse) {
    Leg::Verdict& verdict = sweep.verdicts[leg.get()];
    if (std::exchange(lap, verdict.lap) != verdict.lap) replaced.clear();
    if (std::exchange(attempt, order.first) != order.first) {
      for (StepRange& range : replaced) range.last = no_step;
    }
    verdict.replaced = replaced;
    const bool was_shown = leg->verdict.jobs_from != no_step && leg->was_judged &&
                           !leg->is_undecided_at(leg->steps.lowest());
    revises = revises || (was_shown && verdict.lap != leg->verdict.lap);
    const std::int64_t last = leg->steps.highest();
    for (const StepRange& range : replaced) {
      const std::int64_t step = leg->steps.first_from(range.first).value_or(no_step);
      if (step > std::min(last, range.last)) continue;
      revises = revises || (was_shown && !leg->is_replaced_at(step));
      series.rewound = {std::min(series.rewound.first, step), std::max(series.rewound.last, last)};
    }
    if (const auto& range = verdict.rewinds) {
      const auto covers = [](const StepRange& a, const StepRange& b) {
        return a.first <= b.first && a.last >= b.last;
      };
      std::erase_if(replaced, [&](const StepRange& later) { return covers(*range, later); });
      if (std::ranges::none_of(replaced,
                               [&](const StepRange& later) { return covers(later, *range); }))
        replaced.push_back(*range);
    }
    leg->verdict = std::move(verdict);
    leg->was_judged = true;
  }
  return revises;
}

}  // namespace

Ruling apply_rule(std::deque<Series>& all_series, const std::map<std::uint32_t, Launch>& launches,
                  std::size_t most_stretches) {
  std::deque<Sweep> sweeps;
  sweeps.emplace_back(all_series, launches, most_stretches, nullptr);
  if (sweeps.back().has_laps && (sweeps.back().has_rewinds() || !sweeps.back().restarted.empty()))
    sweeps.emplace_back(all_series, launches, most_stretches, &sweeps.back());
  if (!sweeps.back().restarted.empty())
    sweeps.emplace_back(all_series, launches, most_stretches, &sweeps.back());
  Sweep& sweep = sweeps.back();
  Ruling ruling{.goings_back = std::move(sweep.goings_back), .has_laps = sweep.has_laps};
  std::ranges::stable_sort(ruling.goings_back, {}, &GoingBack::pass);
  for (Series& series : all_series) {
    for (const auto& curves : series.curves) {
      for (const Curve& curve : curves) ruling.revises |= deliver(sweep, series, curve);
    }
  }
  return ruling;
}

}  // namespace gatherd::record
