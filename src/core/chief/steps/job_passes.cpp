#include "core/chief/steps/job_passes.h"

#include <algorithm>
#include <ranges>

namespace gatherd::core {
namespace {

bool has_member(const JobPass& pass, Rank rank) {
  return std::ranges::any_of(pass.members, [&](const auto& some) { return some.second.has(rank); });
}

bool has_gone_on_from(const JobPass& pass, std::int64_t since) {
  const auto going_on = pass.goings_on.lower_bound({since, 0});
  return going_on != pass.goings_on.end() && going_on->first == since;
}

/// Ranks that go back together may be one of their steps apart, before it and after.
bool are_together(const proto::Pass& a, const proto::Pass& b) {
  return a.since - a.stride < b.since && b.since - b.stride < a.since &&
         std::abs(a.left - b.left) <= std::max(a.stride, b.stride);
}

}  // namespace

JobPasses::JobPasses(const Marks& inherited, AttemptNumber attempt, std::string phase,
                     Rank world_size)
    : attempt_(attempt),
      phase_(std::move(phase)),
      most_passes_(
          std::clamp<std::size_t>((1U << 26U) / static_cast<std::size_t>(world_size), 64, 16'384)),
      history_{{0, std::make_shared<JobPass>()}} {
  for (Rank rank = 0; rank < world_size && !inherited.calls.empty(); ++rank) {
    if (inherited.calls_of({attempt, "", phase_}, rank) != nullptr) loggers_.add(rank);
  }
  for (const auto& [name, saved] :
       std::ranges::subrange(inherited.saved.upper_bound({attempt, phase_, INT64_MIN}),
                             inherited.saved.lower_bound({attempt, phase_, 0})))
    restore(-std::get<2>(name), saved, world_size);
  for (const auto& [order, pass] : history_) {
    const auto written = inherited.steps.find({attempt, phase_, order});
    if (written != inherited.steps.end()) pass->written = written->second;
  }
}

const SharedPass& JobPasses::at(PassIndex order) const {
  auto found = history_.find(order);
  if (found != history_.end() && found->second->same_as != 0)
    found = history_.find(found->second->same_as);
  return (found != history_.end() ? found : history_.begin())->second;
}

SharedPass JobPasses::known(Rank rank, std::uint32_t serial) const {
  if (serial == 0) return at(0);
  const auto [first, end] = by_serial_.equal_range(serial);
  for (const auto& [same, pass] : std::ranges::subrange(first, end) | std::views::reverse) {
    if (pass->members.at(serial).has(rank)) return at(pass->order);
  }
  return nullptr;
}

const SharedPass& JobPasses::parent_of(const JobPass& pass) const {
  const SharedPass& parent = at(pass.parent);
  return parent->order < pass.order ? parent : at(0);
}

SharedPass JobPasses::home(SharedPass pass, std::int64_t step) const {
  if (step > last_repeated_) return at(0);
  while (pass->order != 0 && !pass->repeats(step)) pass = parent_of(*pass);
  return pass;
}

JobPasses::Found JobPasses::find_or_add(Rank rank, const proto::Pass& told) {
  if (told.serial == 0) return {at(0)};
  SharedPass own = known(rank, told.serial);
  // Ranks that go on from the same step for the same time are together, wherever they came from.
  const std::pair going_on(told.since, told.number);
  if (own && told.number != 0 && !own->goings_on.contains(going_on) &&
      has_gone_on_from(*own, told.since))
    own = nullptr;
  const auto others = by_going_on_.find(going_on);
  const bool follows_others = others != by_going_on_.end() && (!own || own->goings_on.empty());
  SharedPass pass = follows_others ? others->second : own;
  if (!pass) pass = line_up(rank, told);
  Found found{pass};
  if (pass != own) {
    join(pass, rank, told);
    found.changed = pass;
    if (own) own->same_as = pass->order;
    if (own) changed_.insert(own->order);
  }
  if (told.number != 0 && pass->goings_on.insert(going_on).second) {
    by_going_on_.emplace(going_on, pass);
    changed_.insert(pass->order);
  }
  if (extend(*pass, rank, told, told.left)) found.changed = pass;
  if (told.repeated <= pass->left) return found;
  // Past its own old steps, it goes on over those that an earlier pass had not yet come to.
  SharedPass earlier = pass;
  while (earlier->order != 0 && earlier->left < told.repeated) earlier = parent_of(*earlier);
  if (earlier->order == 0) earlier = pass;
  if (extend(*earlier, rank, told, told.repeated) && !found.changed) found.changed = earlier;
  return found;
}

bool JobPasses::extend(JobPass& pass, Rank rank, const proto::Pass& told, std::int64_t left) {
  const std::pair before(pass.first_repeated, pass.left);
  pass.left = std::max(pass.left, left);
  if (told.repeated >= 0 && told.repeated <= pass.left) {
    pass.first_repeated = std::min(pass.first_repeated, told.repeated);
    if (told.number != 0 && pass.ranks.add(rank)) changed_.insert(pass.order);
    if (is_the_jobs(pass)) jobs_order_ = std::max(jobs_order_, pass.order);
  }
  if (before == std::pair(pass.first_repeated, pass.left)) return false;
  if (pass.first_repeated != INT64_MAX) last_repeated_ = std::max(last_repeated_, pass.left);
  changed_.insert(pass.order);
  return true;
}

// It looks among the passes since the rank's last. Those that began at an earlier step than the one
// that the rank comes from went by without it, and those that began at a later one are still ahead.
SharedPass JobPasses::line_up(Rank rank, const proto::Pass& told) {
  if (history_.size() > most_passes_) forget_oldest();
  // Else it has dropped calls, or lags by more passes than are remembered.
  const bool misses_none = known(rank, told.serial - 1) != nullptr;
  auto other = history_.end();
  while (std::prev(other)->first != 0 && !has_member(*std::prev(other)->second, rank)) --other;
  auto next = history_.end();
  bool is_a_pass_behind = false;
  for (; other != history_.end(); ++other) {
    const JobPass& pass = *other->second;
    if (pass.same_as != 0) continue;
    const bool is_too_late =
        has_gone_on_from(pass, told.since) && std::exchange(is_a_pass_behind, true);
    if (told.is_first_step() && !is_too_late && are_together(pass.opening, told) &&
        (misses_none || pass.members.contains(told.serial)))
      return other->second;
    if (pass.opening.left < told.left || (pass.opening.left == told.left && !is_the_jobs(pass)))
      continue;
    if (next == history_.end()) next = other;
    if (misses_none && !pass.goings_on.empty() && pass.opening.since < told.left &&
        pass.opening.left - told.stride > told.left)
      break;
  }
  return insert(next, told);
}

SharedPass JobPasses::insert(History::iterator next, const proto::Pass& told) {
  while (next != history_.end() && next->first - std::prev(next)->first == 1) ++next;
  const PassIndex last = std::prev(next)->first;
  const PassIndex whole = ((last / room_between_passes) + 1) * room_between_passes;
  const PassIndex order =
      next == history_.end()
          ? whole
          : last + std::max<PassIndex>((std::min(whole, next->first) - last) / 16, 1);
  return history_[order] = std::make_shared<JobPass>(JobPass{.order = order, .opening = told});
}

void JobPasses::join(const SharedPass& pass, Rank rank, const proto::Pass& told) {
  const auto [members, is_new] = pass->members.try_emplace(told.serial);
  members->second.add(rank);
  if (is_new) by_serial_.emplace(told.serial, pass);
  if (const SharedPass parent = known(rank, told.parent); parent && parent->order < pass->order)
    pass->parent = std::max(pass->parent, parent->order);
  changed_.insert(pass->order);
}

void JobPasses::forget_oldest() {
  const SharedPass oldest = history_.extract(std::next(history_.begin())).mapped();
  for (const auto& [serial, ranks] : oldest->members) {
    const auto [first, end] = by_serial_.equal_range(serial);
    by_serial_.erase(
        std::find_if(first, end, [&](const auto& one) { return one.second == oldest; }));
  }
  for (const auto& going_on : oldest->goings_on) by_going_on_.erase(going_on);
  changed_.insert(oldest->order);
  with_new_rows_.insert(oldest->order);
}

void JobPasses::note_written(const SharedPass& pass, std::int64_t step) {
  constexpr std::size_t most_stretches = 256;
  pass->written.insert(step, most_stretches);
  with_new_rows_.insert(pass->order);
}

SharedPass JobPasses::jobs_pass_at(std::int64_t step) const {
  SharedPass below;
  for (const auto& [order, pass] : history_ | std::views::reverse) {
    if (!is_the_jobs(*pass) || step < pass->first_repeated) continue;
    if (pass->repeats(step)) return pass;
    if (!below) below = pass;
  }
  return below ? below : at(0);
}

void JobPasses::collect_marks(Marks& marks) {
  for (const PassIndex order : std::exchange(with_new_rows_, {})) {
    const auto found = history_.find(order);
    marks.steps[{attempt_, phase_, order}] =
        found != history_.end() ? found->second->written : StepSet();
  }
  for (const PassIndex order : std::exchange(changed_, {})) {
    proto::Writer out;
    if (const auto found = history_.find(order); found != history_.end()) {
      const JobPass& pass = *found->second;
      out.put<std::array<std::int64_t, 4>>(
          {pass.parent, pass.same_as, pass.first_repeated, pass.left});
      out.put<proto::Pass>(pass.opening);
      pass.ranks.write(out);
      out.count(pass.members.size());
      for (const auto& [serial, ranks] : pass.members) {
        out.put<std::uint32_t>(serial);
        ranks.write(out);
      }
      for (const auto& [since, number] : pass.goings_on) {
        out.put<std::int64_t>(since);
        out.put<std::uint32_t>(number);
      }
    }
    marks.saved[{attempt_, phase_, -order}] = out.view();
  }
}

void JobPasses::restore(PassIndex order, std::string_view saved, Rank world_size) try {
  proto::Reader in(saved);
  const auto [parent, same_as, first_repeated, left] = in.get<std::array<std::int64_t, 4>>();
  const auto pass = std::make_shared<JobPass>(
      JobPass{order, parent, same_as, in.get<proto::Pass>(), first_repeated, left});
  if (pass->opening.since < 0 || pass->opening.left < 0) throw Malformed("a step is negative");
  pass->ranks = RankSet::read(in, world_size);
  for (std::size_t count = in.count(8); count > 0; --count)
    pass->members.insert({in.get<std::uint32_t>(), RankSet::read(in, world_size)});
  while (!in.done()) pass->goings_on.insert({in.get<std::int64_t>(), in.get<std::uint32_t>()});
  history_[order] = pass;
  for (const auto& [serial, ranks] : pass->members) by_serial_.emplace(serial, pass);
  for (const auto& going_on : pass->goings_on) by_going_on_.emplace(going_on, pass);
  if (first_repeated != INT64_MAX) last_repeated_ = std::max(last_repeated_, left);
} catch (const Malformed&) {
  // It was forgotten, or is damaged. Its ranks will tell it again.
  changed_.insert(order);
}

}  // namespace gatherd::core
