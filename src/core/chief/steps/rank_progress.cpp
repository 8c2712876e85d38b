#include "core/chief/steps/rank_progress.h"

#include <algorithm>

namespace gatherd::core {

RankProgress::RankProgress(Time now, const AttemptView& attempt, std::string phase)
    : attempt_(attempt),
      phase_(std::move(phase)),
      began_(now),
      places_(attempt.roster.all().size()) {}

void RankProgress::note(Rank rank, const proto::LoggedCall& call) {
  Place& own = places_[static_cast<std::size_t>(rank)];
  if (const std::int64_t through = call.pass.rewinds_through; through >= 0) {
    own.finished = std::max(own.finished, std::min(own.highest, through));
    std::erase_if(gaps_,
                  [&](const Gap& gap) { return gap.sender == rank && gap.last >= call.step; });
  }
  // A call may come in parts, one for each pass among its keys.
  if (call.step != own.step) {
    own.went_back = call.step <= own.finished;
    own.pass = 0;
  }
  own.pass = std::max(own.pass, call.pass.number);
  own.step = call.step;
  own.committed = call.commit;
  own.highest = std::max(own.highest, call.step);
  own.finished = std::max(own.finished, call.commit ? call.step : call.step - 1);
}

void RankProgress::note_close(Rank rank) {
  Place& own = places_[static_cast<std::size_t>(rank)];
  own.finished = own.highest;
  own.committed = true;
}

void RankProgress::note_gap(Rank sender, std::int64_t first, std::int64_t last) {
  gaps_.push_back({as_shown(sender), first, last});
  if (gaps_.size() > 64 + (4 * places_.size())) gaps_.pop_front();
}

bool RankProgress::has_finished(Rank rank, const RowWait& wait, std::uint32_t lane) const {
  const Place& own = (*this)[rank];
  const bool is_at_it = own.step == wait.step && !own.committed;
  if (wait.came[static_cast<std::size_t>(rank)])
    return !is_at_it && (wait.step != own.highest || own.finished >= wait.step);
  // One that has gone back as well is judged by where it is, and not by how far it once was.
  if (own.went_back && own.pass >= lane) return own.step >= wait.step && !is_at_it;
  return wait.reach >= 0 ? own.highest > wait.reach : own.finished >= wait.step;
}

bool RankProgress::is_awaited(Time now, Rank rank) const {
  switch (attempt_.roster[rank].state) {
    case SeatState::never_seen:
      return !attempt_.roster.sealed;
    case SeatState::connected:
      return (*this)[rank].highest >= 0 || now < began_ + attempt_.settings.patience;
    default:
      return false;
  }
}

bool RankProgress::is_complete(Time now, const RowWait& wait, std::uint32_t lane) {
  for (std::int32_t tried = 0; tried < attempt_.roster.size(); ++tried) {
    if (!has_finished(straggler_, wait, lane) && is_awaited(now, straggler_)) return false;
    straggler_ = (straggler_ + 1) % attempt_.roster.size();
  }
  return true;
}

bool RankProgress::is_missed(Rank rank, std::int64_t step) const {
  const Seat& seat = attempt_.roster[rank];
  if (seat.state == SeatState::connected) return (*this)[rank].highest >= 0;
  if (seat.state != SeatState::closed) return true;
  // It closed under an earlier chief, which took what it had logged for this step to the grave.
  const auto last = seat.last_steps.find(phase_);
  return last != seat.last_steps.end() && last->second >= step && (*this)[rank].highest < step;
}

Ranks RankProgress::missing(const RowWait& wait, std::uint32_t lane) const {
  Ranks ranks;
  for (const Rank rank : attempt_.roster.all()) {
    // For a key that goes back by itself, nothing says that another rank has it too.
    const bool has_passed = lane == 0 && !wait.came[static_cast<std::size_t>(rank)] &&
                            (*this)[rank].finished >= wait.step;
    if (!has_passed && !has_finished(rank, wait, lane) && is_missed(rank, wait.step))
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
