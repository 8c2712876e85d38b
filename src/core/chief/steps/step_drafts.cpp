#include "core/chief/steps/step_drafts.h"

#include <algorithm>
#include <ranges>

namespace gatherd::core {

bool Draft::has(Rank rank) const {
  return std::ranges::any_of(parts, [&](const Part& part) { return part.senders.has(rank); });
}

std::int64_t Draft::sender_count() const {
  std::int64_t count = 0;
  for (const Part& part : parts) count += part.senders.size();
  return count;
}

const SharedPass& Draft::file(const JobPasses& passes) {
  SharedPass newest = filed_under ? filed_under : parts.front().pass;
  for (const Part& part : parts) {
    if (part.pass->order > newest->order && passes.is_the_jobs(*part.pass)) newest = part.pass;
  }
  return filed_under = std::move(newest);
}

bool StepDrafts::is_forgotten(const SharedPass& pass) const {
  const auto holds_it = [&](const Draft& draft) {
    return !draft.is_late &&
           (draft.home == pass || std::ranges::count(draft.parts, pass, &Draft::Part::pass) > 0);
  };
  return pass->written.contains(step_) &&
         std::ranges::none_of(drafts_ | std::views::values, holds_it) &&
         std::ranges::none_of(
             guests_, [&](const Guests& some) { return some.pass == pass && !some.is_late; });
}

Draft& StepDrafts::draft_for(const SharedPass& pass, const JobPasses& passes,
                             std::int64_t& next_id) {
  const SharedPass home = passes.home(pass, step_);
  if (const auto known = drafts_.find(home->order); known != drafts_.end()) return known->second;
  const bool is_late = is_forgotten(home) || is_forgotten(pass);
  return drafts_[home->order] = {.id = next_id++, .home = home, .is_late = is_late};
}

StepDrafts::Guests& StepDrafts::guests_now(const JobPasses& passes) {
  SharedPass pass = passes.jobs_pass_at(step_);
  const PassIndex not_before = pass->repeats(step_) ? pass->order : 0;
  if (!guests_.empty() && guests_.back().not_before >= not_before) return guests_.back();
  const bool is_late = is_forgotten(pass);
  return guests_.emplace_back(Guests{std::move(pass), not_before, is_late});
}

StepDrafts::Guests* StepDrafts::guests_of(Draft& draft, const JobPasses& passes,
                                          std::int64_t first_step) {
  if (guests_.empty()) return nullptr;
  const JobPass& pass = *draft.file(passes);
  if (draft.home->order > 0 && !passes.is_the_jobs(*draft.home) &&
      !passes.is_most(draft.sender_count()))
    return nullptr;
  for (Guests& guests : guests_ | std::views::reverse) {
    if (guests.not_before > draft.home->order) continue;
    // Ranks that start from the beginning again do not take the guests' old values along.
    const bool starts_over = pass.order > guests.pass->order && pass.opening.since <= first_step;
    return starts_over || guests.is_late != draft.is_late ? nullptr : &guests;
  }
  return nullptr;
}

void StepDrafts::forget_old_drafts() {
  constexpr std::size_t most_whole = 8;
  constexpr std::size_t most_that_lack_a_rank = 64;
  while (drafts_.size() > most_whole) {
    // The first stays, for keys that count steps of their own and never go back.
    const auto oldest = std::next(drafts_.begin());
    const Draft& draft = oldest->second;
    if (draft.wait != 0 || (draft.missing != Ranks() && drafts_.size() <= most_that_lack_a_rank))
      break;
    drafts_.erase(oldest);
  }
}

std::size_t StepDrafts::bytes() const {
  std::size_t bytes = 0;
  for (const auto& [home, draft] : drafts_) {
    for (const Draft::Part& part : draft.parts) bytes += part.calls.bytes();
  }
  for (const Guests& guests : guests_) bytes += guests.calls.bytes();
  return bytes;
}

}  // namespace gatherd::core
