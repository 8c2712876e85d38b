#include "core/chief/steps/job_passes.h"

#include <algorithm>
#include <ranges>

namespace gatherd::core {
namespace {

constexpr std::size_t most_tries = 8;

}  // namespace

bool RankSet::add(Rank rank) {
  if (has(rank)) return false;
  const auto index = static_cast<std::size_t>(rank);
  if (index >= members_.size()) members_.resize((2 * index) + 1);
  members_[index] = true;
  ++size_;
  return true;
}

bool RankSet::overlaps(const RankSet& other) const {
  for (std::size_t i = 0; i < std::min(members_.size(), other.members_.size()); ++i) {
    if (members_[i] && other.members_[i]) return true;
  }
  return false;
}

Ranks RankSet::list() const {
  Ranks ranks;
  for (Rank rank = 0; std::ssize(ranks) < size_; ++rank) {
    if (has(rank)) ranks.push_back(rank);
  }
  return ranks;
}

JobPasses::JobPasses(const Marks& inherited, AttemptNumber attempt, std::string phase,
                     Rank world_size)
    : inherited_(inherited),
      attempt_(attempt),
      phase_(std::move(phase)),
      most_passes_(
          std::clamp<std::size_t>((1U << 26U) / static_cast<std::size_t>(world_size), 64, 16'384)) {
  first_ = find_or_add({}, 0);
}

SharedPass JobPasses::known_by_another_name(const proto::Pass& told, std::uint64_t newest) const {
  const auto unseen = std::ranges::upper_bound(later_, newest, {}, &JobPass::order);
  const auto same = std::find_if(unseen, later_.end(), [&](const SharedPass& pass) {
    const auto [below, since] = pass->between;
    // How far apart the steps of ranks that went back together can be.
    const std::int64_t stride =
        std::max({below >= 0 ? since - below : 0, told.below >= 0 ? told.since - told.below : 0,
                  loggers_.size()});
    return pass->since != told.since && below < told.since && told.below < since &&
           std::abs(pass->since - told.since) < stride &&
           std::abs(pass->last_repeated - told.left) < stride;
  });
  return same != later_.end() && told.is_first_step() ? *same : nullptr;
}

SharedPass JobPasses::find_or_add(const proto::Pass& told, std::uint64_t newest) {
  const std::pair name(told.since, told.number);
  SharedPass& known = by_name_[name];
  if (const SharedPass same = known ? nullptr : known_by_another_name(told, newest)) {
    known = same;
    known->other_names.push_back(name);
    known->between = {std::max(known->between.first, told.below),
                      std::min(known->between.second, told.since)};
  }
  // A detour to this step may have been long ago, and must not fix the order of a rollback to it.
  if (known && (known->has_gone_on || known->order >= newest || !told.is_first_step())) {
    known->has_gone_on = known->has_gone_on || !told.is_first_step();
    return known;
  }
  SharedPass pass = known =
      std::make_shared<JobPass>(JobPass{.since = told.since,
                                        .number = told.number,
                                        .between = {told.below, told.since},
                                        .has_gone_on = !told.is_first_step()});
  if (const auto written = inherited_.steps.find(name_of(*pass)); written != inherited_.steps.end())
    pass->written = written->second;
  if (const auto tries = inherited_.steps.find(name_of_tries(*pass));
      tries != inherited_.steps.end()) {
    for (auto each = tries->second.first_from(0); each && pass->written_tries.size() < most_tries;
         each = tries->second.first_after(*each))
      pass->written_tries.push_back(static_cast<std::uint32_t>(*each));
  }
  if (told.number == 0) return pass;
  pass->last_repeated = told.left;
  pass->order = ++passes_seen_;
  later_.push_back(pass);
  if (later_.size() > most_passes_) forget_oldest();
  return pass;
}

void JobPasses::forget_oldest() {
  const SharedPass oldest = std::move(later_.front());
  later_.pop_front();
  repeating_.erase(oldest->order);
  oldest->other_names.emplace_back(oldest->since, oldest->number);
  for (const auto& name : oldest->other_names) {
    if (const auto known = by_name_.find(name); known != by_name_.end() && known->second == oldest)
      by_name_.erase(known);
  }
  if (by_name_.contains(oldest->other_names.back())) return;
  oldest->written = {};
  oldest->written_tries.clear();
  changed_.push_back(oldest);
}

bool JobPasses::note(Rank rank, const proto::Pass& told, const SharedPass& pass) {
  if (!told.goes_over_steps_again()) return false;
  const std::pair before(pass->first_repeated, pass->last_repeated);
  pass->first_repeated = std::min(pass->first_repeated, told.repeats_from);
  pass->last_repeated = std::max({pass->last_repeated, told.repeats_from, told.left});
  if (!pass->ranks.add(rank)) return before != std::pair(pass->first_repeated, pass->last_repeated);
  repeating_.emplace(pass->order, pass);
  if (is_the_jobs(*pass)) jobs_order_ = std::max(jobs_order_, pass->order);
  return true;
}

void JobPasses::note_written(const SharedPass& pass, std::int64_t step,
                             std::uint32_t first_step_try) {
  constexpr std::size_t most_stretches = 256;
  pass->written.insert(step, most_stretches);
  if (auto& tries = pass->written_tries;
      first_step_try != 0 && std::ranges::count(tries, first_step_try) == 0) {
    if (tries.size() == most_tries) tries.erase(tries.begin());
    tries.push_back(first_step_try);
  }
  if (changed_.empty() || changed_.back() != pass) changed_.push_back(pass);
}

SharedPass JobPasses::jobs_pass_at(std::int64_t step) const {
  SharedPass below;
  for (const auto& [order, pass] : repeating_ | std::views::reverse) {
    if (!is_the_jobs(*pass) || step < pass->first_repeated) continue;
    if (pass->repeats(step)) return pass;
    if (!below) below = pass;
  }
  return below ? below : first_;
}

bool JobPasses::repeats_between(const JobPass& older, const JobPass& newer, std::int64_t step,
                                const RankSet& ranks) const {
  return std::any_of(repeating_.upper_bound(older.order), repeating_.upper_bound(newer.order),
                     [&](const auto& entry) {
                       const JobPass& pass = *entry.second;
                       return pass.repeats(step) &&
                              (is_the_jobs(pass) || pass.ranks.overlaps(ranks));
                     });
}

void JobPasses::collect_marks(Marks& marks) {
  for (const SharedPass& pass : std::exchange(changed_, {})) {
    marks.steps[name_of(*pass)] = pass->written;
    if (pass->number == 0) continue;
    StepSet& tries = marks.steps[name_of_tries(*pass)] = {};
    for (const std::uint32_t each : pass->written_tries) tries.insert(each, most_tries);
  }
}

}  // namespace gatherd::core
