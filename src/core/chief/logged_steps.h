#pragma once

#include <deque>
#include <map>

#include "core/chief/phase_steps.h"

namespace gatherd::core {

/// The `log` side of one attempt: takes each batch exactly once, also across a restart of the
/// chief, and tells workers what they no longer need to keep.
class LoggedSteps {
 public:
  /// `inherited` says what earlier chiefs have put in the record.
  LoggedSteps(AttemptContext& attempt, std::vector<LogMarks> inherited);

  /// Throws `Malformed` before it changes anything.
  void receive(Time now, Rank from, const proto::Contribution& contribution);
  void finish_rank(Time now, Rank rank);
  void advance(Time now);
  void write_everything();

  /// Null if no step is open.
  PhaseSteps* phase_with_oldest_step();
  [[nodiscard]] proto::StepsByPhase last_steps(Rank rank) const;

  /// Adds what has changed to the chief's current update.
  void collect_marks();
  /// While the record lags, acks are withheld, so that workers hold their data and not the chief.
  void set_record_lagging(bool lagging);
  /// The updates up to `ticket` are on disk.
  void confirm(Ticket ticket);
  [[nodiscard]] proto::Pong pong_for(Rank rank) const;

 private:
  void take(Time now, Rank from, std::uint64_t round, proto::LogBatch batch);
  void check_phase_limit(const proto::LogBatch& batch) const;
  void acknowledge(Rank rank, std::uint64_t round);

  AttemptContext& attempt_;
  std::vector<LogMarks> inherited_;
  /// This chief's own.
  LogMarks recorded_;
  std::map<std::string, PhaseSteps, std::less<>> phases_;
  /// Per rank, one more than the round of the last batch taken.
  std::vector<std::uint64_t> next_batch_;
  std::map<Rank, std::uint64_t> batches_since_update_;
  std::deque<std::pair<Ticket, LogMarks>> unconfirmed_;
  bool record_lagging_ = false;
  std::map<Rank, std::uint64_t> withheld_acks_;
};

}  // namespace gatherd::core
