#include "core/chief/steps/rank_progress.h"

#include <algorithm>

namespace gatherd::core {

RankProgress::RankProgress(Time now, const AttemptView& attempt, std::string phase,
                           JobPasses& passes)
    : attempt_(attempt),
      phase_(std::move(phase)),
      passes_(passes),
      last_newcomer_(now),
      positions_(attempt.roster.all().size()) {
  for (const Rank rank : attempt.roster.all()) {
    if (attempt.roster[rank].last_steps.contains(phase_)) passes_.note_logging(rank);
  }
}

void RankProgress::note_return(Rank rank, const proto::Pass& told) {
  Position& own = positions_[static_cast<std::size_t>(rank)];
  own.finished = std::max(own.finished, std::min(own.highest, told.left));
}

void RankProgress::enter(Rank rank, PassIndex pass_order, std::int64_t step) {
  Position& own = positions_[static_cast<std::size_t>(rank)];
  own = {.pass_order = pass_order};
  std::erase_if(gaps_, [&](const Gap& gap) { return gap.sender == rank && gap.last >= step; });
}

void RankProgress::note(Time now, Rank rank, const proto::LoggedCall& call) {
  if (passes_.note_logging(rank)) last_newcomer_ = now;
  Position& own = positions_[static_cast<std::size_t>(rank)];
  own.step = call.step;
  own.committed = call.commit;
  own.highest = std::max(own.highest, call.step);
  own.finished = std::max(own.finished, call.commit ? call.step : call.step - 1);
}

void RankProgress::note_close(Rank rank) {
  Position& own = positions_[static_cast<std::size_t>(rank)];
  own.finished = own.highest;
  own.committed = true;
}

void RankProgress::note_gap(Rank sender, std::int64_t first, std::int64_t last) {
  gaps_.push_back({as_shown(sender), first, last});
  if (gaps_.size() > 64 + (4 * positions_.size())) gaps_.pop_front();
}

bool RankProgress::has_finished(Rank rank, const RowWait& wait) const {
  const Position& own = (*this)[rank];
  if (std::min(own.pass_order, passes_.jobs_order()) > wait.pass_order) return true;
  if (wait.came.has(rank)) {
    const bool is_at_it = own.step == wait.step && !own.committed;
    return !is_at_it && (wait.step != own.highest || own.finished >= wait.step);
  }
  // One that has not stepped back with the others may yet, until it is past where they came from.
  const std::int64_t left = wait.draft->parts.back().pass->left;
  if (own.pass_order < wait.pass_order)
    return own.highest > std::max({wait.step, wait.reach, left});
  return wait.reach >= 0 ? own.highest > wait.reach : own.finished >= wait.step;
}

bool RankProgress::is_awaited(Time now, Rank rank) const {
  constexpr Duration wait_for_newcomers = std::chrono::seconds(5);
  const SeatState state = attempt_.roster[rank].state;
  if (state != SeatState::connected && (state != SeatState::never_seen || attempt_.roster.sealed))
    return false;
  return passes_.loggers().has(rank) || now < last_newcomer_ + wait_for_newcomers;
}

bool RankProgress::is_complete(Time now, const RowWait& wait) {
  for (std::int32_t tried = 0; tried < attempt_.roster.size(); ++tried) {
    if (!has_finished(straggler_, wait) && is_awaited(now, straggler_)) return false;
    straggler_ = (straggler_ + 1) % attempt_.roster.size();
  }
  return true;
}

bool RankProgress::is_missed(Rank rank, const RowWait& wait) const {
  const Seat& seat = attempt_.roster[rank];
  if (seat.state == SeatState::connected) return passes_.loggers().has(rank);
  if (seat.state != SeatState::closed) return true;
  // It closed under an earlier chief, which may have had calls of it for this step.
  const auto last = seat.last_steps.find(phase_);
  return last != seat.last_steps.end() && last->second >= wait.step && (*this)[rank].highest < 0 &&
         !wait.draft->has(rank);
}

Ranks RankProgress::missing(const RowWait& wait) const {
  const Draft& draft = *wait.draft;
  const JobPass& pass = *draft.home;
  const bool is_repeat = pass.order > 0;
  // If one rank repeats a step by itself, nothing says that any other has its keys.
  const bool needs_all = is_repeat && (passes_.is_the_jobs(pass) || draft.sender_count() > 1);
  Ranks ranks;
  for (const Rank rank : attempt_.roster.all()) {
    const bool has_stayed_behind =
        needs_all && passes_.loggers().has(rank) && !pass.ranks.has(rank) && !draft.has(rank);
    const bool has_passed = !is_repeat && !wait.came.has(rank) &&
                            (*this)[rank].finished >= wait.step &&
                            (*this)[rank].pass_order >= wait.pass_order;
    // Who had finished the step for the last row may have stepped back since.
    const bool had_finished = draft.missing && !std::ranges::binary_search(*draft.missing, rank);
    if (has_stayed_behind ||
        (!has_passed && !had_finished && !has_finished(rank, wait) && is_missed(rank, wait)))
      ranks.push_back(rank);
  }
  return ranks;
}

Ranks RankProgress::with_gap_at(std::int64_t step) const {
  Ranks senders;
  for (const Gap& gap : gaps_) {
    if (gap.first <= step && step <= gap.last) senders.push_back(gap.sender);
  }
  std::ranges::sort(senders);
  senders.erase(std::ranges::unique(senders).begin(), senders.end());
  return senders;
}

}  // namespace gatherd::core
