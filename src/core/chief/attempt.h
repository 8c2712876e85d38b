#pragma once

#include "core/chief/attempt_usage.h"
#include "core/chief/chief_context.h"
#include "core/chief/diagnosis/announcer.h"
#include "core/chief/diagnosis/diagnosis.h"
#include "core/chief/latest_rows.h"
#include "core/chief/membership/process_census.h"
#include "core/chief/rounds/rounds.h"
#include "core/chief/steps/logged_steps.h"

namespace gatherd::core {

/// One launch of a job's ranks: it moves them between the states of its roster, and passes on
/// what its rounds and steps report to the diagnosis and the record.
class Attempt final : private AttemptListener {
 public:
  /// `history` has no seats for an attempt that is new to the record.
  Attempt(Time now, ChiefContext& chief, const AttemptHistory& history, bool resumed);

  [[nodiscard]] const AttemptHeader& header() const { return header_; }
  [[nodiscard]] const Roster& roster() const { return roster_; }
  [[nodiscard]] bool running() const { return header_.outcome == AttemptOutcome::running; }
  Rounds& rounds() { return rounds_; }
  LoggedSteps& steps() { return steps_; }
  Inquiry& inquiry() { return diagnosis_.inquiry(); }
  void add_to(JobStatus& status, Time now);

  /// Seats a newcomer, or moves a known worker to a new connection.
  void admit(Time now, const Peer& peer, const proto::Hello& hello);

  /// Takes any message but `Hello` and `Goodbye`. Throws `Malformed`.
  void receive(Time now, Rank from, proto::Message&& message);
  /// What a relay has folded, from these ranks in its order. False if it cannot all be taken, and
  /// then none is.
  bool take(Time now, const Ranks& senders, FoldedRound& folded);
  bool take(Time now, const Peer& relay, const Ranks& senders, const FoldedBatches& folded);
  /// Makes rows of the steps that are ready, as far as the record has room.
  void combine_steps(Time now);
  [[nodiscard]] bool may_have_ready_steps() const { return is_ending_ || steps_.has_news(); }
  /// Whether there are steps that only wait for that room.
  [[nodiscard]] bool has_backlog() const { return is_ending_ || steps_.has_backlog(); }
  void note_lost_rows(std::uint64_t rows);
  void note_drop_of_a_guest();
  /// More of a dead rank's spool is on its way, and the rank is not given up for silent meanwhile.
  void await_spool(Time now, Rank rank) { roster_[rank].last_heard = now; }
  /// The rank's process has ended, and left `spool`.
  void note_death(Time now, Rank rank, std::string_view spool);
  void leave(Time now, Rank rank, const proto::Goodbye& goodbye);

  void advance(Time now, ProcessCensus& processes);
  /// Looks for dead processes now, and not when that is next due.
  void probe_everyone(Time now, ProcessCensus& processes);

  /// Sends a rank or a guest the newest rows that it has not seen.
  void send_latest_rows(Rank sender, std::size_t max_bytes);

  /// A later launch has begun, so no newcomer and no lost rank is waited for.
  void supersede() {
    roster_.sealed = is_superseded_ = true;
    roster_.failed_early_at.reset();
  }
  /// Whether ranks that had not connected when it failed may still come, and must hear of that.
  [[nodiscard]] bool awaits_latecomers() const { return roster_.failed_early_at.has_value(); }
  /// The chief stops.
  void stop(Time now);

 private:
  void share_latest_rows(Rank rank, std::size_t max_bytes) override {
    send_latest_rows(rank, max_bytes);
  }
  void share_latest_rows(const Peer& relay, const Ranks& ranks, std::size_t max_bytes) override;
  void note_advance(Time now) override { diagnosis_.note_advance(now); }
  void note_refusal(Time now, const std::string& what) override { chief_.note_refusal(now, what); }
  [[nodiscard]] bool has_room_for_rows() const override { return chief_.has_room_for_rows(); }
  Ticket publish(Time now, SharedRow row, const std::vector<SectionTimes>& timers) override;
  Ticket publish(Time now, SharedRow row, const proto::RoundId& round) override;
  void note_dropped_calls(Time now, Rank sender, std::uint64_t count,
                          const std::string& why) override;
  void note_needed(Rank rank) override { roster_[rank].is_excusable = false; }
  [[nodiscard]] bool awaits_a_verdict() const override;
  [[nodiscard]] const Finding* root_cause() const override;

  AttemptView view_with(Budget& memory);
  void send(Rank rank, const proto::Message& message) {
    chief_.out.send(roster_.peer(rank), message);
  }
  void say(Severity severity, std::string text) { chief_.out.say(severity, std::move(text)); }
  void reopen();
  void hear(Time now, Rank rank);
  void excuse(Rank rank);
  void look_at_seats(Time now, ProcessCensus& processes);
  void watch(Time now, Rank rank, ProcessCensus& processes);
  [[nodiscard]] bool awaits_a_paused_rank() const;
  void take(Time now, Rank from, proto::Repeat&& repeat);
  void take(Time now, Rank from, const proto::Ping& ping);
  void take(Time now, Rank from, proto::Contribution&& contribution);
  void take(Rank from, proto::Config config);
  /// False if the spool does not have them.
  bool take_last_calls(Time now, Rank rank, std::string_view spool);
  void note_last_calls(Rank rank, bool were_found);
  [[nodiscard]] bool is_watched_by_a_relay(Time now, Rank rank) const;
  void vacate(Time now, Rank rank, SeatState state, std::string failure);
  void end_if_deserted(Time now);
  void end(Time now);
  void report_waiting(Time now);
  void diagnose(Time now);
  /// Under `stop_after`.
  void end_hung_job(Time now);
  /// Puts the findings, and the evidence of an incident, into the header and the record.
  void publish_findings(Time now);
  /// Has one rank print the new faults, so that they are in the job's own standard error.
  void tell_job_of_faults(Time now);
  void update_seat(Rank rank);
  void record_seat(Rank rank);
  /// Keeps the record near enough to tell where each rank was if the chief dies with the job.
  void record_connected_seats(Time now);

  ChiefContext& chief_;
  AttemptHeader header_;
  Roster roster_;
  LatestRows latest_;
  AttemptUsage usage_;
  Diagnosis diagnosis_;
  Announcer announcer_;
  Rounds rounds_;
  std::vector<LogStream> streams_;
  LoggedSteps steps_;
  Time next_probe_{};
  Time next_look_at_seats_{};
  /// Of the incident, in seconds since the Unix epoch, which names its file.
  std::pair<Time, double> incident_began_{};
  Time seats_recorded_;
  Time last_departure_;
  /// The last that said goodbye. It listens until its farewell.
  std::optional<Rank> leaving_;
  std::int64_t departures_in_tick_ = 0;
  Time next_waiting_report_;
  /// The update that must be in the record before the ranks are ordered to end, and how long that
  /// is waited for.
  std::optional<std::pair<Ticket, Time>> end_ticket_;
  Time next_end_order_{};
  bool is_superseded_ = false;
  /// Every rank has gone, and it ends once the record has had room for its last steps.
  bool is_ending_ = false;
};

}  // namespace gatherd::core
