#include "core/chief/steps/step_drafts.h"

#include <algorithm>
#include <ranges>

namespace gatherd::core {
namespace {

using Part = Draft::Part;

/// Whether the two must not share a row.
bool are_apart(const Part& earlier, const Part& later, std::int64_t step, const JobPasses& passes) {
  const auto [older, newer] = std::minmax({&earlier, &later}, [](const Part* a, const Part* b) {
    return a->pass->order < b->pass->order;
  });
  const auto repeats_here = [&](const Part* part) {
    return part->first_step_try != 0 ? part->repeats : part->pass->repeats(step);
  };
  // Ranks that came back from different steps, and to different ones, did not go back together.
  const bool are_together =
      repeats_here(older) && (older->pass->since == newer->pass->since ||
                              older->pass->last_repeated == newer->pass->last_repeated);
  return (repeats_here(newer) && !are_together) ||
         (newer->repeats && newer->senders.overlaps(older->senders)) ||
         passes.repeats_between(*older->pass, *newer->pass, step, older->senders);
}

bool fits(const Part& part, const Draft& draft, std::int64_t step, const JobPasses& passes) {
  return std::ranges::none_of(draft.parts,
                              [&](const Part& old) { return are_apart(old, part, step, passes); });
}

}  // namespace

bool Draft::has(Rank rank) const {
  return std::ranges::any_of(parts, [&](const Part& part) { return part.senders.has(rank); });
}

std::int64_t Draft::sender_count() const {
  std::int64_t count = 0;
  for (const Part& part : parts) count += part.senders.size();
  return count;
}

Part* StepDrafts::find(const PartName& name) {
  if (parts_.empty()) {
    Part* only = drafts_.empty() ? nullptr : &drafts_.front().parts.front();
    return only != nullptr && name_of(*only) == name ? only : nullptr;
  }
  const auto known = parts_.find(name);
  return known != parts_.end() ? known->second : nullptr;
}

void StepDrafts::attach(Part& part, Draft& draft) {
  part.draft = &draft;
  if (drafts_.size() == 1 && draft.parts.size() == 1) return;
  if (!parts_.empty()) {
    parts_.emplace(name_of(part), &part);
    return;
  }
  for (Draft& each : drafts_) {
    for (Part& known : each.parts) parts_.emplace(name_of(known), &known);
  }
}

Draft& StepDrafts::adopt(Draft draft) {
  Draft& own = drafts_.emplace_back(std::move(draft));
  for (Part& part : own.parts) attach(part, own);
  return own;
}

bool StepDrafts::is_forgotten(const JobPass& pass, std::int64_t step) const {
  if (!pass.written.contains(step)) return false;
  for (const Draft& draft : drafts_ | std::views::reverse) {
    if (std::ranges::any_of(draft.parts, [&](const Part& part) {
          return part.pass.get() == &pass || (pass.number == 0 && !part.repeats);
        }))
      return draft.is_late;
  }
  return std::ranges::none_of(
      guests_, [&](const Guests& guests) { return guests.pass.get() == &pass && !guests.is_late; });
}

Part& StepDrafts::part_for(Rank rank, const proto::Pass& told, const SharedPass& pass,
                           std::int64_t step, const JobPasses& passes, std::uint64_t& next_id) {
  Part* part = find({pass->since, pass->number, told.first_step_try});
  const bool repeats = told.repeats_from >= 0;
  if (part == nullptr) {
    // Until the pass has gone on, a first step that was written may have been another try.
    const bool is_known = !told.is_first_step() || pass->written.highest() > step ||
                          std::ranges::count(pass->written_tries, told.first_step_try) > 0;
    const bool is_late =
        repeats ? is_known && is_forgotten(*pass, step) : is_forgotten(*passes.first(), step);
    Part newcomer{pass, told.first_step_try, repeats};
    newcomer.senders.add(rank);
    // A rank's calls never go into a row before one that it is in.
    auto draft = drafts_.end();
    while (draft != drafts_.begin() && (draft == drafts_.end() || !draft->has(rank))) --draft;
    draft = std::find_if(draft, drafts_.end(), [&](const Draft& other) {
      return (other.is_late || !is_late) && fits(newcomer, other, step, passes);
    });
    if (draft == drafts_.end()) {
      while (draft != drafts_.begin() && std::prev(draft)->parts.front().pass->order > pass->order)
        --draft;
      draft = drafts_.insert(draft, {.id = next_id++, .is_late = is_late});
    }
    const auto later = std::ranges::find_if(
        draft->parts, [&](const Part& old) { return old.pass->order > pass->order; });
    part = &*draft->parts.insert(later, std::move(newcomer));
    attach(*part, *draft);
  }
  part->repeats = part->repeats || repeats;
  part->senders.add(rank);
  return *part;
}

Draft* StepDrafts::split(Draft& draft, std::int64_t step, const JobPasses& passes,
                         std::uint64_t& next_id) {
  std::list<Part>& parts = draft.parts;
  if (parts.size() == 1) return nullptr;
  const auto next = std::next(std::ranges::find(drafts_, draft.id, &Draft::id));
  for (auto part = std::next(parts.begin()); part != parts.end(); ++part) {
    const bool must_leave = std::any_of(
        parts.begin(), part, [&](const Part& old) { return are_apart(old, *part, step, passes); });
    auto target = std::find_if(next, drafts_.end(), [&](const Draft& other) {
      return other.parts.back().pass == part->pass &&
             !other.parts.back().senders.overlaps(part->senders) &&
             fits(*part, other, step, passes);
    });
    // A rank that had skipped the step cannot know that the others repeat it.
    const bool joins_the_job = target != drafts_.end() && part->pass != parts.front().pass &&
                               passes.is_most(target->sender_count() + part->senders.size());
    if (!must_leave && !joins_the_job) continue;
    if (target == drafts_.end()) {
      target = drafts_.insert(next, {.id = next_id++, .is_late = draft.is_late});
      // The pass goes on from the try that most ranks made.
      if (2 * part->senders.size() > draft.sender_count() && part->pass == parts.front().pass)
        std::swap(target->visit, draft.visit);
    }
    target->was_written = target->was_written || draft.was_written;
    part->draft = &*target;
    target->parts.splice(target->parts.end(), parts, part);
    draft.missing = target->missing = std::nullopt;
    return &*target;
  }
  return nullptr;
}

const Part& StepDrafts::main_part(const Draft& draft, std::int64_t step, const JobPasses& passes) {
  // A row that amends must not be filed under an older pass than the row that it amends.
  for (const Part& part : draft.parts | std::views::reverse) {
    if ((passes.is_the_jobs(*part.pass) && step >= part.pass->first_repeated) ||
        (part.pass.get() == draft.filed_under && !part.pass->repeats(step)))
      return part;
  }
  return draft.parts.front();
}

StepDrafts::Guests& StepDrafts::guests_now(std::int64_t step, const JobPasses& passes) {
  SharedPass pass = passes.jobs_pass_at(step);
  const std::uint64_t not_before = pass->repeats(step) ? pass->order : 0;
  if (!guests_.empty() && guests_.back().not_before >= not_before) return guests_.back();
  const bool is_late = is_forgotten(*pass, step);
  return guests_.emplace_back(Guests{std::move(pass), not_before, is_late});
}

StepDrafts::Guests* StepDrafts::guests_of(const Draft& draft, std::int64_t step,
                                          const JobPasses& passes, std::int64_t first_step) {
  if (guests_.empty()) return nullptr;
  const JobPass& pass = *main_part(draft, step, passes).pass;
  if (pass.number > 0 && !passes.is_the_jobs(pass) && !passes.is_most(draft.sender_count()))
    return nullptr;
  for (Guests& guests : guests_ | std::views::reverse) {
    if (guests.not_before > pass.order) continue;
    // Ranks that start from the beginning again do not take the guests' old values along.
    const bool starts_over = pass.order > guests.pass->order && pass.since <= first_step;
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
    if (oldest->wait != 0 ||
        (oldest->missing != Ranks() && drafts_.size() <= most_that_lack_a_rank))
      break;
    for (const Part& part : oldest->parts) parts_.erase(name_of(part));
    drafts_.erase(oldest);
  }
}

std::size_t StepDrafts::bytes() const {
  std::size_t bytes = 0;
  for (const Draft& draft : drafts_) {
    for (const Part& part : draft.parts) bytes += part.calls.bytes();
  }
  for (const Guests& guests : guests_) bytes += guests.calls.bytes();
  return bytes;
}

}  // namespace gatherd::core
