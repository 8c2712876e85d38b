#pragma once

#include <map>

#include "core/chief/steps/phase_steps.h"
#include "core/reduce/folded_calls.h"

namespace gatherd::core {

/// The `log` side of one attempt: hands the calls of each batch to their phases, and acks it.
class LoggedSteps {
 public:
  /// `inherited` says what earlier chiefs have put in the record, and must outlive this.
  LoggedSteps(const AttemptView& attempt, const Marks& inherited);
  /// Opens the steps that an earlier chief has saved. The roster must be complete.
  void restore(Time now);

  /// Gathers a rank's or a guest's batch. Throws `Malformed` before it changes anything.
  void receive(Time now, Rank from, LogStream& stream, const proto::Contribution& contribution);
  /// The same for a batch that a dead rank never sent, which needs no ack.
  void take_spooled(Time now, Rank from, LogStream& stream, std::uint64_t round, Bytes payload);
  /// The same for a relay's fold of a batch from each sender, which gets one ack. False, and none
  /// is taken, unless all their calls are new. `streams` are those of all ranks.
  bool receive(Time now, const Peer& relay, const Ranks& senders, std::span<LogStream> streams,
               const FoldedBatches& folded);
  void finish_rank(Time now, Rank rank);
  /// It will send nothing again, so the next `combine` saves its unwritten calls.
  void note_departure(Rank rank) { departed_.add(rank); }
  /// A guest leaves, and must not wait for its values to be written.
  void finish_guests();
  /// Time has passed or a rank has gone, so that any step may be ready.
  void reconsider();
  /// Makes rows of the steps that have become ready, as far as the record has room.
  void combine(Time now);
  /// Whether `combine` has anything to look at.
  [[nodiscard]] bool has_news() const {
    return has_backlog_ || !touched_.empty() || departed_.size() > 0;
  }
  /// Whether the last `combine` left steps that were ready.
  [[nodiscard]] bool has_backlog() const { return has_backlog_; }
  /// The same for all steps, ready or not. True if none is left.
  bool combine_what_fits(Time now);
  /// Makes rows of all steps, whether or not the record has room.
  void combine_everything(Time now);
  /// Lets go of the written steps that are beyond their share of the memory, or of all.
  void forget_written(bool all = false);
  /// Acks the batches that were gathered.
  void acknowledge();

  /// Null if no step is open.
  PhaseSteps* phase_with_oldest_step();
  void update_last_steps(Rank rank, proto::StepsByPhase& steps) const;

  /// Adds what has changed.
  void collect_marks(Marks& marks);
  /// While the record lags, acks are withheld, so that workers hold their data and not the chief.
  void set_record_lagging(bool lagging);

 private:
  struct OwedToRelay {
    Peer relay;
    proto::RoundId fold;
    Ranks senders;
  };

  void take(Time now, Rank from, LogStream& stream, std::uint64_t round, proto::LogBatch batch);
  void touch(PhaseSteps* phase);
  void owe_ack(Rank from, const LogStream& stream, std::uint64_t round);
  /// Null for a phase too many.
  PhaseSteps* phase_named(Time now, std::string_view name);

  const AttemptView attempt_;
  const Marks& inherited_;
  KeptSteps kept_;
  std::map<std::string, PhaseSteps, std::less<>> phases_;
  /// The phases in which a step may have become ready.
  std::vector<PhaseSteps*> touched_;
  std::vector<std::pair<Rank, std::uint64_t>> owed_acks_;
  std::vector<OwedToRelay> owed_to_relays_;
  RankSet departed_;
  std::int64_t room_to_save_ = 64 * limits::mib;
  bool has_backlog_ = false;
  bool record_lagging_ = false;
  std::map<Rank, std::uint64_t> withheld_acks_;
};

}  // namespace gatherd::core
