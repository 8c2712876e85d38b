#include "core/chief/diagnosis/inquiry.h"

#include <algorithm>

#include "core/chief/diagnosis/verdict.h"
#include "core/chief/diagnosis/wait_graph.h"

namespace gatherd::core {
namespace {

using namespace std::chrono_literals;

constexpr Duration shortest_gathering = 250ms;
constexpr Duration longest_gathering = 1250ms;
/// A worker answers within 10 s, even if its recorder does not.
constexpr Duration slowest_answer = 11s;
/// How long after a failure a better explanation may still turn up.
constexpr Duration time_to_explain = 5s;
/// So that a loop of short timeouts does not have the ranks answer surveys all the time.
constexpr Duration rest_between_hold_ups = 2s;

bool is_busy(const Finding& finding) { return finding.kind == Finding::Kind::busy; }

bool names_no_new_rank(const Findings& causes, const Findings& known) {
  return std::ranges::all_of(causes, [&](const Finding& cause) {
    return std::ranges::any_of(known, [&](const Finding& old) {
      return old.kind == cause.kind && std::ranges::includes(old.ranks, cause.ranks);
    });
  });
}

}  // namespace

Inquiry::Inquiry(Roster& roster, Effects& out, Duration stall_after, Findings causes)
    : roster_(roster),
      out_(out),
      stall_after_(stall_after),
      causes_(std::move(causes)),
      is_inherited_(!causes_.empty()) {}

void Inquiry::drop() {
  causes_.clear();
  began_.reset();
  failed_at_.reset();
  is_inherited_ = is_gathering_ = awaits_stacks_ = has_news_ = false;
}

void Inquiry::ask(Time now) {
  for (const Rank rank : roster_.ranks_that_are(SeatState::connected)) {
    Seat& seat = roster_[rank];
    if (!began_) {
      seat.earlier_groups.reset();
      seat.place.reset();
    }
    if (seat.vitals.is_exiting || !seat.vitals.groups) continue;
    auto groups = std::exchange(seat.vitals.groups, {});
    if (began_ || now - seat.groups_at < 1s) seat.earlier_groups = std::move(groups);
  }
  stacks_.begin_anew(now, roster_, out_, began_.has_value());
  if (!began_) began_ = now;
  asked_ = now;
  is_gathering_ = awaits_stacks_ = true;
}

void Inquiry::note_departure(Time now, Rank rank) {
  last_departure_ = now;
  // It told its place just before its goodbye, and a new question may have come between the two.
  Seat& seat = roster_[rank];
  const bool has_said_goodbye = seat.ending && seat.ending->kind != Ending::Kind::vanished;
  if (has_said_goodbye && !seat.vitals.groups && seat.idle_since <= seat.groups_at)
    seat.vitals.groups = seat.earlier_groups;
}

void Inquiry::take(Time now, Rank from, proto::Stack stack) {
  std::optional<proto::Place> place = std::exchange(stack.place, {});
  Seat& seat = roster_[from];
  if (!stacks_.take(from, std::move(stack)) || !place || (seat.ending && seat.place)) return;
  seat.place = std::move(place);
  seat.place_at = now;
}

bool Inquiry::all_have_answered(Time now) const {
  return stacks_.is_over(now, roster_) && std::ranges::all_of(roster_.all(), [&](Rank rank) {
           return roster_[rank].state != SeatState::connected || roster_[rank].vitals.groups;
         });
}

/// A large recorder on a busy host is slow to read, and its rank must not be blamed for that.
bool Inquiry::awaits_a_slow_answer(Time now) const {
  if (failed_at_ || now >= asked_ + slowest_answer) return false;
  return std::ranges::any_of(roster_.ranks_that_are(SeatState::connected), [&](Rank rank) {
    const Seat& seat = roster_[rank];
    return !seat.vitals.groups && seat.vitals.progress > 0 && seat.last_heard > asked_;
  });
}

/// An answer lapses when its rank moves on, or may since have noticed that a call has finished.
bool Inquiry::has_a_lapsed_answer(Time now) const {
  if (failed_at_ && had_all_answers_ && !all_have_answered(now)) return true;
  return std::ranges::any_of(roster_.all(), [&](Rank rank) {
    return roster_[rank].state == SeatState::connected && has_told_too_early(roster_[rank]);
  });
}

/// Ranks tell of moving on one by one, and until the last has, a victim looks like the cause.
bool Inquiry::may_have_moved_on() const {
  return std::ranges::any_of(causes_, is_busy) ||
         std::ranges::any_of(roster_.ranks_that_are(SeatState::connected), [&](Rank rank) {
           return !roster_[rank].vitals.groups && roster_[rank].groups_at >= asked_;
         });
}

bool Inquiry::is_a_pause() const {
  if (!causes_.empty()) return is_busy(causes_[0]);
  return !failed_at_ && standstill_ != Standstill::unusual;
}

void Inquiry::advance(Time now, Trouble trouble, std::vector<Wait> rounds) {
  if (is_closed_) return;
  if (trouble == Trouble::nothing || (trouble == Trouble::hold_up && (failed_at_ || is_inherited_)))
    return drop();
  if (is_inherited_) return;
  if (trouble == Trouble::failure && !failed_at_) {
    std::erase_if(causes_, is_busy);
    earlier_ = causes_;
    failed_at_ = now;
    ask(now);
  } else if (!began_) {
    if (now < asked_ + rest_between_hold_ups) return;
    earlier_.clear();
    ask(now);
  }
  const bool is_final = failed_at_ && now >= *failed_at_ + time_to_explain;
  if (!is_final && !is_gathering_ && has_a_lapsed_answer(now)) ask(now);
  const bool was_gathering = is_gathering_;
  if (is_gathering_ && now >= asked_ + shortest_gathering) {
    had_all_answers_ = all_have_answered(now);
    is_gathering_ =
        !had_all_answers_ && (now < asked_ + longest_gathering || awaits_a_slow_answer(now));
  }
  const bool has_stacks_now = awaits_stacks_ && !is_gathering_ && stacks_.is_over(now, roster_);
  if (has_stacks_now) awaits_stacks_ = false;
  has_news_ = has_news_ || has_stacks_now || was_gathering != is_gathering_;
  const bool is_settled =
      failed_at_ && now > std::max(*failed_at_, last_departure_) + (2 * time_to_explain);
  if (!has_news_ && (is_settled || (now < next_review_ && last_departure_ + tick < now))) return;

  Findings causes = find(now, std::move(rounds), is_final);
  if (!failed_at_ && !was_gathering && !names_no_new_rank(causes, causes_) && may_have_moved_on()) {
    if (std::ranges::any_of(causes_, is_busy)) {
      for (const Rank rank : causes_[0].ranks) roster_[rank].place.reset();
    }
    return ask(now);
  }
  adopt(std::move(causes));
  if (causes_.empty() && failed_at_ && !is_gathering_ && now >= asked_ + 1s && !is_final) ask(now);
}

void Inquiry::conclude(Time now, Trouble trouble, std::vector<Wait> rounds) {
  if (is_closed_) return;
  std::erase_if(causes_, is_busy);
  const bool is_interrupted = roster_.any(SeatState::connected);
  if (trouble != Trouble::failure && !is_interrupted) return drop();
  if (is_inherited_ || !began_) return;
  has_news_ = true;
  if (is_interrupted && !failed_at_) return;
  is_gathering_ = false;
  adopt(find(now, std::move(rounds), true));
}

Findings Inquiry::find(Time now, std::vector<Wait> rounds, bool is_final) {
  next_review_ = now + shortest_gathering;
  const Evidence evidence{.now = now,
                          .roster = roster_,
                          .rounds = std::move(rounds),
                          .asked = asked_,
                          .earlier = earlier_,
                          .is_final = is_final,
                          .standstill = standstill_,
                          .stall_after = stall_after_};
  return is_gathering_ ? find_evident_causes(evidence) : find_causes(evidence);
}

void Inquiry::adopt(Findings causes) {
  if (causes.empty() && (failed_at_ || is_gathering_)) return;
  const auto same = [](const Finding& a, const Finding& b) { return a.tells_the_same_as(b); };
  if (!is_gathering_ && !std::ranges::equal(causes, causes_, same)) has_news_ = true;
  causes_ = std::move(causes);
  // What the ranks do once they are told to stop must not undo this.
  const bool is_hang =
      !causes_.empty() && causes_[0].is_certain &&
      (causes_[0].kind == Finding::Kind::stuck || causes_[0].kind == Finding::Kind::frozen);
  if (is_hang && failed_at_) earlier_ = causes_;
}

}  // namespace gatherd::core
