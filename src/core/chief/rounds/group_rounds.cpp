#include "core/chief/rounds/group_rounds.h"

#include <fmt/format.h>

#include <algorithm>

namespace gatherd::core {
namespace {

using proto::FailureKind;

constexpr std::size_t most_kept_outcomes = 1024;

proto::Failure split_by_restart() {
  return {FailureKind::chief_lost,
          {},
          "the chief was restarted when only some members may have had this round's outcome"};
}

bool is_large(const Outcome& outcome) {
  return outcome.payload.size() > limits::inline_payload_bytes;
}

Bytes ack_frame(proto::RoundId id, const Outcome& outcome, const proto::Rope& payload) {
  proto::Ack ack{.id = id, .failure = outcome.failure, .size = payload.size()};
  if (ack.size <= limits::inline_payload_bytes) ack.payload = payload.slice(0, ack.size);
  return proto::encode(ack);
}

}  // namespace

GroupRounds::GroupRounds(const RoundsView& attempt, proto::GroupSpec spec,
                         std::uint64_t first_round)
    : attempt_(attempt),
      spec_(std::move(spec)),
      id_(spec_.id()),
      ranks_(spec_.ranks.empty() ? attempt.roster.all() : spec_.ranks),
      members_(ranks_.size(), {.next_round = first_round, .rounds_done = first_round}),
      first_round_(first_round),
      round_(first_round),
      plain_(ranks_.size()) {}

bool GroupRounds::has_member(Rank rank) const {
  const std::size_t position = position_of(rank);
  return position < ranks_.size() && (spec_.ranks.empty() || ranks_[position] == rank);
}

std::size_t GroupRounds::position_of(Rank rank) const {
  if (spec_.ranks.empty()) return static_cast<std::size_t>(rank);
  return static_cast<std::size_t>(std::ranges::lower_bound(ranks_, rank) - ranks_.begin());
}

proto::RoundId GroupRounds::id_of(std::uint64_t round) const {
  return {attempt_.number, id_, round};
}

GroupRounds::Decided* GroupRounds::find_decided(std::uint64_t round) {
  if (round >= round_ || round_ - round > decided_.size()) return nullptr;
  return &decided_[decided_.size() - (round_ - round)];
}

void GroupRounds::receive(Time now, Rank from, proto::Contribution&& contribution) {
  now_ = now;
  const std::size_t position = position_of(from);
  Member& member = members_[position];
  const std::uint64_t round = contribution.id.round;
  if (!std::exchange(member.heard, true) && attempt_.resumed && round != first_round_) {
    end(split_by_restart());
  }
  if (ended_ && (find_decided(round) == nullptr || round > member.next_round)) {
    attempt_.send(from, proto::Ack{.id = contribution.id, .failure = ended_});
  } else if (round > member.next_round) {
    const std::string reason = fmt::format(
        "round {} from rank {}, which has no ack for round {} yet", round, from, member.next_round);
    attempt_.listener.note_refusal(now, reason);
    attempt_.send(from,
                  proto::Ack{.id = contribution.id,
                             .failure = {{FailureKind::refused, {from}, "refused " + reason}}});
  } else if (round < round_) {
    acknowledge(position, round);
  } else {
    member.rounds_done = round;
    hand_on_plain_round();
    // To hand it on may have decided the round.
    if (round < round_ || ended_) return receive(now, from, std::move(contribution));
    open().arrive(now, position, std::move(contribution));
    settle();
  }
}

void GroupRounds::receive(Time now, Rank from, Repetition&& repetition) {
  now_ = now;
  if (!arrive_plainly(position_of(from), repetition)) receive(now, from, repetition.in_full());
}

bool GroupRounds::arrive_plainly(std::size_t member, Repetition& repetition) {
  const std::uint64_t most_bytes = std::min(limits::mib, attempt_.settings.max_round_bytes);
  Member& own = members_[member];
  if (!own.heard || ended_ || repetition.round != round_ || own.next_round < round_ || open_ ||
      attempt_.roster.may_lack_members() ||
      repetition.payload.size() > limits::inline_payload_bytes / 2 ||
      !plain_.try_to_add(now_, member, repetition, most_bytes))
    return false;
  own.rounds_done = round_;
  attempt_.listener.note_advance(now_);
  if (!plain_.is_complete()) return true;
  Bytes frame = plain_.ack_frame(id_of(round_));
  if (frame.empty()) {
    hand_on_plain_round();
    return true;
  }
  attempt_.counters.count_round(Seconds(now_ - plain_.arrivals().front().time).count());
  plain_.clear();
  timeout_.clear();
  failed_wait_.reset();
  forget_delivered();
  decided_.emplace_back().frame = std::move(frame);
  const std::uint64_t round = round_++;
  for (std::size_t each = 0; each < members_.size(); ++each) acknowledge(each, round);
  return true;
}

void GroupRounds::hand_on_plain_round() {
  if (plain_.arrivals().empty()) return;
  OpenRound& round =
      open_.emplace(plain_.arrivals().front().time, attempt_, id_of(round_), spec_, ranks_);
  for (const auto& [time, member, repetition] : plain_.arrivals())
    round.arrive(time, member, repetition.in_full());
  plain_.clear();
  settle();
}

bool GroupRounds::receive(Time now, const Ranks& senders, FoldedRound& folded) {
  now_ = now;
  hand_on_plain_round();
  if (ended_ || folded.head.id.round != round_ || (open_ && !open_->can_fold_more())) return false;
  ++folds_;
  std::vector<std::size_t> positions;
  positions.reserve(senders.size());
  for (const Rank sender : senders) {
    if (!has_member(sender)) return false;
    __builtin_prefetch(&members_[positions.emplace_back(position_of(sender))]);
  }
  for (const std::size_t position : positions) {
    Member& member = members_[position];
    if (std::exchange(member.fold, folds_) == folds_ || member.next_round < round_ ||
        (open_ && open_->has_arrived(position)))
      return false;
  }
  for (const std::size_t position : positions) {
    members_[position].heard = true;
    members_[position].rounds_done = round_;
  }
  open().arrive(now, positions, folded);
  settle();
  return true;
}

OpenRound& GroupRounds::open() {
  if (!decided_.empty() && is_large(decided_.front().outcome)) forget_delivered();
  return open_ ? *open_ : open_.emplace(now_, attempt_, id_of(round_), spec_, ranks_);
}

void GroupRounds::receive(Time now, Rank from, const proto::Chunk& chunk) {
  now_ = now;
  if (open_ && chunk.id.round == round_) open_->receive(now, position_of(from), chunk);
}

void GroupRounds::receive(Rank from, const proto::Fetch& fetch) {
  if (const Decided* decided = find_decided(fetch.id.round)) {
    attempt_.send(from, answer(fetch, decided->outcome.payload_for(from)));
  } else if (fetch.id.round < round_) {
    acknowledge(position_of(from), fetch.id.round);
  }
}

void GroupRounds::note_rounds_done(Rank from, std::uint64_t rounds) {
  Member& member = members_[position_of(from)];
  if (std::min(rounds, member.next_round) <= member.rounds_done) return;
  member.rounds_done = std::min(rounds, member.next_round);
  forget_delivered();
}

void GroupRounds::receive_outcome(std::uint64_t round, Outcome&& outcome) {
  if (!open_ || round != round_) return;
  open_->receive_outcome(now_, std::move(outcome));
  settle();
}

void GroupRounds::advance(Time now) {
  now_ = now;
  hand_on_plain_round();
  if (!decided_.empty() && is_large(decided_.front().outcome)) forget_delivered();
  if (!open_) return;
  if (is_made_again() &&
      std::ranges::any_of(ranks_, [&](Rank rank) { return had_outcome(rank).value_or(false); }))
    return end(split_by_restart());
  open_->advance(now);
  settle();
}

bool GroupRounds::is_made_again() const { return attempt_.resumed && round_ == first_round_; }

std::optional<bool> GroupRounds::had_outcome(Rank rank) const {
  if (members_[position_of(rank)].heard) return false;
  const auto& told = attempt_.roster[rank].rounds_done;
  if (!told) return std::nullopt;
  const auto done = told->find(id_);
  return done != told->end() && done->second > first_round_;
}

// A failure must not be decided for a round whose result another member has from the last chief.
bool GroupRounds::may_contradict(const Outcome& outcome) const {
  if (!is_made_again() || !outcome.failure) return false;
  const proto::Failure& failure = *outcome.failure;
  const auto may_have_had = [&](Rank rank) { return had_outcome(rank).value_or(true); };
  if (!failure.ends_group()) return std::ranges::any_of(ranks_, may_have_had);
  return std::ranges::any_of(failure.ranks, [&](Rank rank) {
    return attempt_.roster[rank].state == SeatState::closed && may_have_had(rank);
  });
}

void GroupRounds::add_to(JobStatus& status, Time now) const {
  constexpr std::size_t most_remarks = 32;
  if (status.remarks.size() >= most_remarks) return;
  if (open_) open_->add_to(status, now);
  if (!timeout_.empty()) status.remarks.push_back({true, timeout_});
}

void GroupRounds::add_waits(std::vector<Wait>& waits, Time now) const {
  if (open_ && open_->awaits_members()) waits.push_back(open_->wait(now));
  if (!failed_wait_) return;
  Wait& wait = waits.emplace_back(*failed_wait_);
  wait.is_overtaken = !wait.has_timed_out || std::ranges::all_of(wait.awaited, [&](Rank rank) {
    return !has_member(rank) || members_[position_of(rank)].next_round >= round_;
  });
}

void GroupRounds::end(proto::Failure failure) {
  hand_on_plain_round();
  if (ended_) return;
  if (open_) decide({.failure = failure}, {});
  ended_ = std::move(failure);
}

void GroupRounds::settle() {
  if (!open_ || open_->outcome() == nullptr) return;
  Outcome& outcome = *open_->outcome();
  if (may_contradict(outcome)) return end(split_by_restart());
  Budget::Lease lease = open_->take_lease();
  if (!is_large(outcome)) lease.reset();
  decide(std::move(outcome), std::move(lease));
}

void GroupRounds::decide(Outcome&& outcome, Budget::Lease lease) {
  Counters& counters = attempt_.counters;
  if (open_) counters.count_round(Seconds(now_ - open_->opened()).count());
  timeout_.clear();
  failed_wait_ = open_ && outcome.failure ? open_->failed_wait() : std::nullopt;
  if (const auto& failure = outcome.failure) {
    ++counters.failed_rounds;
    if (failure->kind == FailureKind::timeout) timeout_ = failure->message;
    failure_lines_.say(now_, Severity::error, failure->message, attempt_.out);
    if (failure->ends_group()) ended_ = failure;
  }
  forget_delivered();
  Decided decided{std::move(outcome), std::move(lease), {}, {}};
  decided.frame = ack_frame(id_of(round_), decided.outcome, decided.outcome.payload);
  if (decided.outcome.only_for) {
    decided.frame_of_others =
        ack_frame(id_of(round_), decided.outcome, decided.outcome.payload_of_others);
  }
  decided_.push_back(std::move(decided));
  const std::uint64_t round = round_++;
  for (std::size_t member = 0; member < members_.size(); ++member) {
    if (open_ && open_->has_arrived(member)) acknowledge(member, round);
  }
  open_.reset();
}

void GroupRounds::acknowledge(std::size_t member, std::uint64_t round) {
  const Rank rank = ranks_[member];
  members_[member].next_round = std::max(members_[member].next_round, round + 1);
  members_[member].rounds_done = std::max(members_[member].rounds_done, round);
  if (const Decided* decided = find_decided(round)) {
    const auto& only_for = decided->outcome.only_for;
    attempt_.listener.share_latest_rows(rank, limits::inline_payload_bytes);
    attempt_.out.send(attempt_.roster.peer(rank),
                      only_for && *only_for != rank ? decided->frame_of_others : decided->frame);
    return;
  }
  const FailureKind kind =
      attempt_.roster[rank].failure.empty() ? FailureKind::timeout : FailureKind::rank_lost;
  const std::string message = fmt::format("round {} ended long before rank {} came", round, rank);
  attempt_.send(rank, proto::Ack{.id = id_of(round), .failure = {{kind, {rank}, message}}});
}

void GroupRounds::forget_delivered() {
  while (!decided_.empty()) {
    const std::uint64_t oldest = round_ - decided_.size();
    const bool large = is_large(decided_.front().outcome);
    for (; delivered_ < members_.size() && decided_.size() < most_kept_outcomes; ++delivered_) {
      if (members_[delivered_].rounds_done > oldest) continue;
      if (!large || attempt_.roster[ranks_[delivered_]].state == SeatState::connected) return;
    }
    decided_.pop_front();
    delivered_ = 0;
  }
}

}  // namespace gatherd::core
