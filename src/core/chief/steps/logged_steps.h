#pragma once

#include <deque>
#include <map>

#include "core/chief/steps/phase_steps.h"

namespace gatherd::core {

/// The `log` side of one attempt: takes each batch exactly once, also across a restart of the
/// chief, and tells workers what they no longer need to keep.
class LoggedSteps {
 public:
  /// `inherited` says what earlier chiefs have put in the record.
  LoggedSteps(const AttemptView& attempt, std::vector<LogMarks> inherited);

  /// Gathers a batch into its steps. Throws `Malformed` before it changes anything.
  void receive(Time now, Rank from, const proto::Contribution& contribution);
  void finish_rank(Time now, Rank rank);
  /// Time has passed or a rank has gone, so that any step may be ready.
  void reconsider();
  /// Makes rows of the steps that have become ready.
  void combine(Time now);
  /// Makes rows of all steps, ready or not.
  void combine_everything(Time now);
  /// Acks the batches that were gathered.
  void acknowledge();

  /// Null if no step is open.
  PhaseSteps* phase_with_oldest_step();
  [[nodiscard]] proto::StepsByPhase last_steps(Rank rank) const;

  /// Adds what has changed.
  void collect_marks(RecordUpdate& update);
  /// While the record lags, acks are withheld, so that workers hold their data and not the chief.
  void set_record_lagging(bool lagging);
  /// The updates up to `ticket` are on disk.
  void confirm(Ticket ticket);
  [[nodiscard]] proto::Pong pong_for(Rank rank) const;

 private:
  void take(Time now, Rank from, std::uint64_t round, proto::LogBatch batch);
  void check_phase_limit(const proto::LogBatch& batch) const;

  const AttemptView attempt_;
  std::vector<LogMarks> inherited_;
  /// This chief's own.
  LogMarks recorded_;
  std::map<std::string, PhaseSteps, std::less<>> phases_;
  /// Per rank, one more than the round of the last batch taken.
  std::vector<std::uint64_t> next_batch_;
  std::map<Rank, std::uint64_t> batches_since_update_;
  std::deque<std::pair<Ticket, LogMarks>> unconfirmed_;
  /// The phases in which a step may have become ready.
  std::vector<PhaseSteps*> touched_;
  std::vector<std::pair<Rank, std::uint64_t>> owed_acks_;
  bool record_lagging_ = false;
  std::map<Rank, std::uint64_t> withheld_acks_;
};

}  // namespace gatherd::core
