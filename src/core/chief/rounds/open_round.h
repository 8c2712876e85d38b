#pragma once

#include <optional>
#include <vector>

#include "core/chief/diagnosis/evidence.h"
#include "core/chief/diagnosis/status.h"
#include "core/chief/rounds/rounds_view.h"
#include "core/chief/shared/throttle.h"
#include "core/download.h"
#include "core/reduce/folded_calls.h"

namespace gatherd::core {

/// One round, from its first contribution to its outcome. It passes through these stages:
/// the members arrive; large payloads wait for memory and are fetched; the round is handed out to
/// be combined; its row, if it has one, is written. Each method may set `outcome()`.
class OpenRound {
 public:
  /// The references must outlive this.
  OpenRound(Time now, const RoundsView& attempt, proto::RoundId id, const proto::GroupSpec& group,
            const Ranks& members);

  /// `member` is a position in `members`. A repeat counts once.
  void arrive(Time now, std::size_t member, proto::Contribution&& contribution);
  /// None of `members` has arrived yet. They are in the order of the fold's routes.
  void arrive(Time now, std::span<const std::size_t> members, const FoldedRound& folded);
  [[nodiscard]] bool can_fold_more() const {
    return !tally_ || tally_->key_count() <= limits::keys;
  }
  void receive(Time now, std::size_t member, const proto::Chunk& chunk);
  void receive_outcome(Time now, Outcome&& outcome);

  /// Looks again at the members, the memory, the record and the deadline.
  void advance(Time now);

  /// Null until the round is decided.
  Outcome* outcome() { return stage_ == Stage::decided ? &outcome_ : nullptr; }
  [[nodiscard]] bool has_arrived(std::size_t member) const { return arrival_of_[member] != absent; }
  [[nodiscard]] Time opened() const { return opened_; }
  void add_to(JobStatus& status, Time now) const;
  [[nodiscard]] bool awaits_members() const { return arrived_ < members_.size(); }
  [[nodiscard]] Wait wait(Time now) const;
  /// Empty unless it has failed for want of a member, or by a mismatch.
  [[nodiscard]] const std::optional<Wait>& failed_wait() const { return failed_wait_; }
  Budget::Lease take_lease() { return std::move(lease_); }

 private:
  enum class Stage : std::uint8_t {
    arriving,
    awaiting_memory,
    fetching,
    combining,
    recording,
    decided
  };

  /// Of one member, or of several that a relay has folded.
  struct Arrival {
    proto::Contribution contribution;
    std::size_t first_member;
    /// Its values are in the tally, and no longer in its payload.
    bool is_folded = false;
    std::unique_ptr<Download> download{};

    [[nodiscard]] bool complete() const { return contribution.payload.size() == contribution.size; }
  };

  static constexpr std::uint32_t absent = UINT32_MAX;

  [[nodiscard]] const Arrival& arrival_of(std::size_t member) const {
    return arrivals_[arrival_of_[member]];
  }
  void add(Time now, std::span<const std::size_t> members, Arrival arrival);
  void look_after_arrivals(Time now, bool are_the_first);
  Tally& tally();
  void check_calls();
  void answer_local_group();
  void start_fetching(Time now);
  void request_chunks(Time now, Arrival& arrival);
  void hand_out();
  void check_members(Time now);
  void check_deadline(Time now);
  void fail(proto::FailureKind kind, Ranks ranks, std::string message);

  /// Those that it names may be victims themselves, and then it tells the cause.
  void fail_for_want_of(proto::FailureKind kind, Ranks ranks, std::string message);

  [[nodiscard]] Ranks awaited() const;
  [[nodiscard]] std::string title() const;
  [[nodiscard]] std::string what_it_waits_for(Time now) const;

  const RoundsView& attempt_;
  proto::RoundId id_;
  const proto::GroupSpec& group_;
  const Ranks& members_;
  std::vector<Arrival> arrivals_;
  /// By member.
  std::vector<std::uint32_t> arrival_of_;
  std::shared_ptr<Tally> tally_;
  std::size_t arrived_ = 0;
  std::size_t complete_ = 0;
  std::uint64_t total_bytes_ = 0;
  proto::Call call_;
  Stage stage_ = Stage::arriving;
  Time opened_;
  Time deadline_ = Time::max();
  Duration timeout_{};
  Time next_warning_;
  Budget::Lease lease_;
  Ticket row_ticket_ = 0;
  Outcome outcome_;
  std::optional<Wait> failed_wait_;
};

}  // namespace gatherd::core
