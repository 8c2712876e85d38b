#pragma once

#include "core/chief/logged_steps.h"
#include "core/chief/rounds.h"

namespace gatherd::core {

/// One launch of a job's ranks: who has joined and left, and how it ended.
class Attempt {
 public:
  /// `history` has no seats for an attempt that is new to the record.
  Attempt(Time now, ChiefContext& chief, const AttemptHistory& history, bool resumed);
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;
  ~Attempt() = default;

  [[nodiscard]] const AttemptHeader& header() const { return header_; }
  [[nodiscard]] const Roster& roster() const { return context_.roster; }
  [[nodiscard]] bool running() const { return header_.outcome == AttemptOutcome::running; }
  Rounds& rounds() { return rounds_; }
  LoggedSteps& steps() { return steps_; }
  StackSurvey& stacks() { return stacks_; }
  void add_to(JobStatus& status, Time now);

  /// Seats a newcomer, or moves a known worker to a new connection.
  void admit(Time now, const Peer& peer, const proto::Hello& hello);

  /// Takes any message but `Hello` and `Goodbye`. Throws `Malformed`.
  void receive(Time now, Rank from, proto::Message message);
  void leave(Time now, Rank rank, const proto::Goodbye& goodbye);

  void advance(Time now, const ProcessProbe& has_ended);
  /// Looks for dead processes also among the ranks whose heartbeat is not yet overdue.
  void probe_everyone(Time now, const ProcessProbe& has_ended);
  void excuse_silence(Duration pause);

  void seal() { context_.roster.sealed = true; }
  /// The chief stops.
  void stop(Time now);

 private:
  void reopen();
  void hear(Time now, Rank rank);
  void take(Time now, Rank from, const proto::Ping& ping);
  void take(Time now, Rank from, proto::Contribution contribution);
  void take(Rank from, proto::Config config);
  void lose(Time now, Rank rank, std::string how);
  void vacate(Time now, Rank rank, SeatState state, std::string failure);
  void end_if_deserted(Time now);
  void end(Time now);
  void report_waiting(Time now);
  [[nodiscard]] std::string stall_text(Time now) const;
  void update_seat(Rank rank);
  void record_seat(Rank rank);
  /// Keeps the record near enough to tell where each rank was if the chief dies with the job.
  void record_connected_seats(Time now);

  AttemptContext context_;
  AttemptHeader header_;
  Rounds rounds_;
  LoggedSteps steps_;
  StackSurvey stacks_;
  Time seats_recorded_;
  Time last_departure_;
  Time next_waiting_report_;
  Throttle loss_lines_;
};

}  // namespace gatherd::core
