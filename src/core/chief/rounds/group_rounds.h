#pragma once

#include <deque>
#include <optional>

#include "core/chief/rounds/open_round.h"
#include "core/chief/rounds/plain_round.h"

namespace gatherd::core {

/// One group's sequence of rounds. At most one is open. A member may enter round n + 1 only after
/// it was sent the ack of round n, and each outcome is kept until every member is known to have it.
class GroupRounds {
 public:
  GroupRounds(const RoundsView& attempt, proto::GroupSpec spec, std::uint64_t first_round);
  GroupRounds(const GroupRounds&) = delete;
  GroupRounds& operator=(const GroupRounds&) = delete;
  ~GroupRounds() = default;

  [[nodiscard]] const proto::GroupSpec& spec() const { return spec_; }
  [[nodiscard]] const Ranks& ranks() const { return ranks_; }
  [[nodiscard]] bool has_member(Rank rank) const;

  /// False, and nothing has changed, unless each sender is a member that comes new to this round.
  bool receive(Time now, const Ranks& senders, FoldedRound& folded);
  // In these, `from` must be a member.
  void receive(Time now, Rank from, proto::Contribution&& contribution);
  void receive(Time now, Rank from, Repetition&& repetition);
  void receive(Time now, Rank from, const proto::Chunk& chunk);
  void receive(Rank from, const proto::Fetch& fetch);
  void note_rounds_done(Rank from, std::uint64_t rounds);

  void receive_outcome(std::uint64_t round, Outcome&& outcome);
  void advance(Time now);
  /// Adds who waits for whom, or else a timeout that the group has not got past.
  void add_to(JobStatus& status, Time now) const;

  void add_waits(std::vector<Wait>& waits, Time now) const;

  /// Fails the open round and all later ones.
  void end(proto::Failure failure);

 private:
  struct Member {
    /// The round it may enter: it has been sent the acks of all earlier ones.
    std::uint64_t next_round = 0;
    /// How many outcomes it is known to have received.
    std::uint64_t rounds_done = 0;
    /// The last fold that it was found in, so that none has it twice.
    std::uint32_t fold = 0;
    bool heard = false;
  };

  struct Decided {
    Outcome outcome;
    Budget::Lease lease;
    /// All members get the same frame, or `only_for` one and the others another.
    Bytes frame;
    Bytes frame_of_others;
  };

  [[nodiscard]] std::size_t position_of(Rank rank) const;
  [[nodiscard]] proto::RoundId id_of(std::uint64_t round) const;
  Decided* find_decided(std::uint64_t round);
  /// Whether the open round may have been under way when the last chief died.
  [[nodiscard]] bool is_made_again() const;
  /// Whether the last chief gave the rank that round's outcome. Empty if it has not told.
  [[nodiscard]] std::optional<bool> had_outcome(Rank rank) const;
  [[nodiscard]] bool may_contradict(const Outcome& outcome) const;
  /// False if the contribution needs an `OpenRound`.
  bool arrive_plainly(std::size_t member, Repetition& repetition);
  /// Must come before any look at `open_`.
  void hand_on_plain_round();
  OpenRound& open();
  void settle();
  void decide(Outcome&& outcome, Budget::Lease lease);
  void acknowledge(std::size_t member, std::uint64_t round);
  void forget_delivered();

  const RoundsView& attempt_;
  proto::GroupSpec spec_;
  proto::GroupId id_;
  const Ranks& ranks_;
  std::vector<Member> members_;
  std::uint64_t first_round_;
  /// The open round, or the next to open. `decided_` holds the rounds just before it.
  std::uint64_t round_;
  /// At most one of these two has arrivals.
  PlainRound plain_;
  std::optional<OpenRound> open_;
  std::uint32_t folds_ = 0;
  std::deque<Decided> decided_;
  /// The members before this one have the oldest of those, or need it no more.
  std::size_t delivered_ = 0;
  std::optional<proto::Failure> ended_;
  /// What the last round failed with, if it timed out.
  std::string timeout_;
  /// Of the last round, if it failed for want of a member or by a mismatch.
  std::optional<Wait> failed_wait_;
  Throttle failure_lines_;
  Time now_{};
};

}  // namespace gatherd::core
