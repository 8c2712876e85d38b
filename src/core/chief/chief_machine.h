#pragma once

#include <deque>
#include <optional>

#include "core/chief/guest_desk.h"
#include "core/chief/membership/admission.h"
#include "core/chief/membership/seating.h"
#include "core/chief/spool_parts.h"

namespace gatherd::core {

/// The whole chief but for its socket, clock and disk. Not thread-safe. It keeps a time of its
/// own, which stands still while the process is paused, so a pause counts against no deadline.
///
/// The owner calls `receive` for a frame or `advance` every `tick`, and then goes through a turn:
/// `combine_steps`, `decide`, `take_update`, `confirm`, `acknowledge_batches`, `bundle_sends` and
/// `effects`.
class ChiefMachine {
 public:
  /// `identity` gives the `chief_id`, `process` and `dir` that workers are told.
  ChiefMachine(Time now, ChiefSettings settings, proto::Welcome identity, const RunHistory& history,
               ProcessProbes probes, LaneProbes lanes = {});
  ChiefMachine(const ChiefMachine&) = delete;
  ChiefMachine& operator=(const ChiefMachine&) = delete;
  ~ChiefMachine() = default;

  void receive(Time now, const Peer& from, const Bytes& frame);
  /// Counts something that the transport turned away.
  void note_refusal(Time now, const std::string& what) {
    context_.note_refusal(move_to(now), what);
  }
  void advance(Time now);

  /// Makes rows of the steps that are ready, and of more if they fill `max_log_bytes`.
  void combine_steps();
  /// Whether steps have waited for the record to catch up, and it has.
  [[nodiscard]] bool has_steps_to_combine() const {
    return context_.has_room_for_rows() && has_backlog();
  }
  void acknowledge_batches();

  /// Decides a round from `effects().gathers`. Does nothing if it has failed in the meantime.
  void decide(const GatheredRound& round, Outcome&& outcome);

  void bundle_sends() { context_.relays.bundle(context_.out.sends); }
  Effects& effects() { return context_.out; }

  /// Empty if there is nothing to write.
  std::optional<RecordUpdate> take_update();

  /// The record has dealt with all updates up to `handled`, and has those up to `written` on disk.
  void confirm(Time now, Ticket handled, Ticket written);
  /// Before `confirm`, so that ranks that leave hear of it.
  void note_shortfall(Shortfall shortfall);

  /// Tells one rank of trouble with the record, since a full disk takes no line of the log either.
  void pass_on_complaint(const std::string& text);

  /// Whether `exit_when_done` is set and the last rank has gone.
  [[nodiscard]] bool done() const;
  [[nodiscard]] bool has_connected_ranks() const;

  /// Makes rows of as many open steps as the record has room for. True if none is left.
  bool combine_before_stop(Time now);
  /// Writes all open rows and ends every attempt.
  void stop(Time now);
  /// After `stop`, once the record has the last rows.
  void see_guests_off();

  [[nodiscard]] JobStatus status(Time now) { return status_at(move_to(now)); }
  [[nodiscard]] std::uint64_t held_bytes() const {
    return context_.round_memory.used() + context_.log_memory.used();
  }

 private:
  struct Newcomer {
    Peer peer;
    proto::Hello hello;
    Time since;
    Time last_asked;
    bool told_why = false;
  };

  /// `link` is the relay by which it came.
  void receive_frame(Time now, const Peer& from, const Bytes& frame,
                     std::optional<RelayLinks::LinkId> link);
  void dispatch(Time now, const Peer& from, proto::Message&& message);
  [[nodiscard]] proto::RelayTerms relay_terms() const;
  void unpack(Time now, const Peer& from, const proto::Bundle& bundle);
  /// Empty unless each part is from a rank of that attempt.
  template <class Parts, class RouteOf>
  std::optional<Ranks> ranks_behind(RelayLinks::LinkId link, AttemptNumber attempt,
                                    const Parts& parts, RouteOf route_of) const;
  void receive_relayed(Time now, RelayLinks::LinkId link, const proto::Folded& folded);
  void receive_relayed(Time now, const Peer& from, const proto::Death& death);
  void owe_farewell(const Peer& peer);
  void release_held_back();
  void answer(Time now, const Peer& from, const proto::StatusQuery& query);
  void answer_queries(Time now);
  /// Starts a survey if the query asks for one. True if its answer is to have the stacks.
  bool survey_for(Time now, const proto::StatusQuery& query);
  void greet(Time now, const Peer& from, proto::Hello hello);
  /// False if the newcomer must go on waiting.
  bool decide_on(Time now, Newcomer& newcomer);
  void decide_on_waiting(Time now);
  void open_attempt(Time now, AttemptNumber number, const proto::Hello& hello, bool resumed);
  void seat(Time now, AttemptNumber number, const Newcomer& newcomer);
  void keep_log_memory_in_bounds(Time now);
  /// Returns the chief's own time, which all private methods take.
  Time move_to(Time now);
  JobStatus status_at(Time now);
  void probe_everyone(Time now);
  Attempt* newest_attempt();
  [[nodiscard]] bool has_backlog() const;
  void update_record_lag();
  void say_farewell(const Peer& peer);

  ChiefContext context_;
  proto::Welcome identity_;
  ProcessProbes probes_;
  GuestDesk guest_desk_{context_};
  SpoolParts spool_parts_;
  std::map<AttemptNumber, Attempt> attempts_;
  AttemptNumber next_attempt_ = 0;
  Seating seating_;
  /// By incarnation.
  std::map<std::string, Newcomer> waiting_;
  /// A farewell waits until what the rank left behind is written.
  std::deque<std::pair<Ticket, Peer>> farewells_;
  /// Ranks that have failed. Once they exit, their launcher kills the rest, and the evidence.
  std::map<Peer, AttemptNumber> held_back_;
  /// The bytes of the rows in each update that the record has not dealt with.
  std::deque<std::pair<Ticket, std::uint64_t>> unwritten_;
  Shortfall shortfall_;
  bool is_stopping_ = false;
  Time started_;
  Stopwatch running_time_;
  Time now_;
  std::optional<Time> last_full_probe_;
  bool has_admitted_ = false;
  /// They wait until `next_report_`, and share one status.
  std::map<Peer, proto::StatusQuery> queries_;
  Time next_report_{};
  Throttle memory_lines_;
};

}  // namespace gatherd::core
