#include "core/chief/attempt.h"

#include <fmt/format.h>

#include "base/overloaded.h"
#include "base/text.h"
#include "core/calls/spool_records.h"
#include "core/chief/diagnosis/finding_text.h"
#include "core/chief/diagnosis/incident_text.h"
#include "core/chief/membership/relay_links.h"
#include "core/wording.h"

namespace gatherd::core {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view process_ended = "died: its process ended without closing";

}  // namespace

Attempt::Attempt(Time now, ChiefContext& chief, const AttemptHistory& history, bool resumed)
    : chief_(chief),
      header_(history.header),
      roster_(header_.world_size),
      usage_(now, chief, header_.number, roster_),
      diagnosis_(now, roster_, chief.out, chief.settings.stall_after, usage_.time,
                 header_.findings),
      announcer_(chief.dir, chief.out),
      rounds_({view_with(chief.round_memory), resumed, chief.confirmed, chief.advice_on_stacks,
               chief.counters, chief.may_fold}),
      steps_(view_with(chief.log_memory_for(header_.world_size)), chief.inherited),
      seats_recorded_(now),
      last_departure_(now),
      next_waiting_report_(now + 10s) {
  roster_.restore(history.seats, now, chief.wall_time(now));
  streams_.reserve(roster_.all().size());
  for (const Rank rank : roster_.all())
    streams_.emplace_back(SenderName{header_.number, rank}, chief.inherited, chief.changed_tracks);
  steps_.restore(now);
  if (header_.outcome == AttemptOutcome::interrupted && !header_.was_stopped())
    header_.outcome = AttemptOutcome::running;
  roster_.sealed = header_.failed_rank.has_value() || !running();
  chief.update.attempts.push_back(header_);
  if (running()) {
    say(Severity::info,
        fmt::format("attempt {} {}: {}{}", header_.number, resumed ? "goes on" : "begins",
                    counted(roster_.all().size(), "rank"),
                    header_.job.empty() ? "" : ", launch " + quote(header_.job)));
  }
}

AttemptView Attempt::view_with(Budget& memory) {
  return {header_.number,   roster_, chief_.guests, chief_.settings,
          chief_.key_rules, memory,  chief_.out,    *this};
}

Ticket Attempt::publish(Time now, SharedRow row, const std::vector<SectionTimes>& timers) {
  diagnosis_.note_row(now, *row, timers);
  latest_.offer(row);
  const std::size_t bytes = bytes_of(*row);
  chief_.row_bytes += bytes;
  chief_.update_bytes += bytes;
  chief_.update.rows.push_back(std::move(row));
  return chief_.update.ticket;
}

Ticket Attempt::publish(Time now, SharedRow row, const proto::RoundId& round) {
  const std::pair group(round.attempt, round.group);
  const auto written = chief_.inherited.rounds.find(group);
  if (written != chief_.inherited.rounds.end() && written->second >= round.round) return 0;
  chief_.update.marks.rounds[group] = round.round;
  return publish(now, std::move(row), std::vector<SectionTimes>());
}

void Attempt::send_latest_rows(Rank sender, std::size_t max_bytes) {
  if (!is_guest(sender)) {
    Outlet& outlet = roster_.outlet(sender);
    return latest_.share(outlet.rows_seen, outlet.peer, max_bytes, chief_.out);
  }
  GuestList::Guest* guest = chief_.guests.numbered(sender);
  if (guest == nullptr) return;
  auto& [attempt, seen] = guest->rows_seen;
  if (std::exchange(attempt, header_.number) != header_.number) seen = 0;
  latest_.share(seen, guest->peer, max_bytes, chief_.out);
}

void Attempt::share_latest_rows(const Peer& relay, const Ranks& ranks, std::size_t max_bytes) {
  std::uint64_t seen = UINT64_MAX;
  for (const Rank rank : ranks) seen = std::min(seen, roster_.outlet(rank).rows_seen);
  latest_.share(seen, relay, max_bytes, chief_.out);
  for (const Rank rank : ranks) {
    std::uint64_t& own = roster_.outlet(rank).rows_seen;
    own = std::max(own, seen);
  }
}

void Attempt::note_dropped_calls(Time now, Rank sender, std::uint64_t count,
                                 const std::string& why) {
  proto::Losses losses{.dropped_calls = count};
  if (!is_guest(sender)) {
    Seat& seat = roster_[sender];
    seat.losses.dropped_calls += count;
    losses = seat.losses;
    if (std::exchange(seat.refused_calls, seat.refused_calls + count) == 0)
      send(sender, proto::Notice{"the chief drops calls of log: " + why});
    chief_.attempts_with_losses.insert(header_.number);
  } else {
    note_drop_of_a_guest();
  }
  chief_.report_losses(now, ranks_text({sender}), losses, why);
}

void Attempt::note_lost_rows(std::uint64_t rows) {
  header_.lost_rows += rows;
  chief_.attempts_with_losses.insert(header_.number);
}

void Attempt::note_drop_of_a_guest() {
  if (std::exchange(header_.guests_dropped_calls, true)) return;
  chief_.attempts_with_losses.insert(header_.number);
  chief_.update.attempts.push_back(header_);
}

void Attempt::admit(Time now, const Peer& peer, const proto::Hello& hello) {
  const Rank rank = hello.rank;
  Seat& seat = roster_[rank];
  const bool new_connection = std::exchange(roster_.outlet(rank), {peer}).peer != peer;
  if (seat.state == SeatState::never_seen) {
    roster_.set_state(rank, SeatState::connected);
    seat.incarnation = hello.incarnation;
    seat.process = hello.process;
    usage_.time.note_join(now);
    reopen();
    if (!hello.program.empty() && rank <= header_.program_rank.value_or(rank)) {
      header_.program_rank = rank;
      header_.program = hello.program;
      chief_.update.attempts.push_back(header_);
    }
    record_seat(rank);
    const std::string source =
        hello.rank_source.empty() ? "" : "; rank and size from " + printable(hello.rank_source);
    say(Severity::info, roster_.name(rank) + " joined" + source);
    if (!roster_.any(SeatState::never_seen)) {
      roster_.failed_early_at.reset();
      say(Severity::info, "every rank has joined");
      rounds_.advance(now);
    }
  } else if (new_connection && !hello.is_on_lane && seat.state == SeatState::connected) {
    say(Severity::info, roster_.name(rank) + " reconnected");
  }
  hear(now, rank);
  seat.tells_passes = hello.tells_passes;
  seat.is_on_lane = hello.is_on_lane;
  for (const proto::GroupId group : hello.ended_groups) rounds_.end_group(now, rank, group);
}

void Attempt::reopen() {
  if (running()) return;
  header_.outcome = AttemptOutcome::running;
  chief_.update.attempts.push_back(header_);
}

void Attempt::hear(Time now, Rank rank) {
  Seat& seat = roster_[rank];
  seat.last_heard = roster_.last_heard = now;
  // What a dead process sent may still arrive after its death was noticed.
  if (seat.state != SeatState::lost || seat.has_died) return;
  roster_.set_state(rank, SeatState::connected);
  if (seat.is_excusable && !is_superseded_ && roster_.has_only_excusable_failures()) excuse(rank);
  seat.is_excusable = seat.may_lack_last_calls = false;
  record_seat(rank);
  reopen();
  say(Severity::warning,
      roster_.name(rank) + (seat.failure.empty()
                                ? " is back, and no round has failed for want of it"
                                : " is back; it can log, but its collectives have ended"));
}

void Attempt::excuse(Rank rank) {
  roster_[rank].failure.clear();
  if (header_.failed_rank != rank) return;
  const Ranks lost = roster_.ranks_that_are(SeatState::lost);
  header_.failed_rank = lost.empty() ? std::nullopt : std::optional(lost[0]);
  header_.failure = lost.empty() ? "" : roster_.name(lost[0]) + " " + roster_[lost[0]].failure;
  roster_.sealed = !lost.empty();
  chief_.update.attempts.push_back(header_);
}

void Attempt::receive(Time now, Rank from, proto::Message&& message) {
  hear(now, from);
  std::visit(
      Overloaded{
          [&](proto::Contribution& contribution) { take(now, from, std::move(contribution)); },
          [&](proto::Repeat& repeat) { take(now, from, std::move(repeat)); },
          [&](proto::Ping& ping) { take(now, from, ping); },
          [&](proto::Stack& stack) { inquiry().take(now, from, std::move(stack)); },
          [&](proto::Vitals& vitals) {
            if (vitals.samples) usage_.time.take(from, *vitals.samples);
            diagnosis_.take(now, from, std::move(vitals));
          },
          [&](proto::Figures& figures) { usage_.machines.take(now, from, std::move(figures)); },
          [&](proto::Config& config) { take(from, std::move(config)); },
          [&](proto::Chunk& chunk) {
            if (auto* group = rounds_.group_of(from, chunk.id.group)) {
              group->receive(now, from, chunk);
            }
          },
          [&](proto::Fetch& fetch) {
            if (auto* group = rounds_.group_of(from, fetch.id.group)) {
              group->receive(from, fetch);
            }
          },
          [](auto& /*other*/) { throw Malformed("only a chief sends that message"); },
      },
      message);
}

void Attempt::take(Time now, Rank from, proto::Contribution&& contribution) {
  if (contribution.id.attempt != header_.number) {
    throw Malformed(fmt::format("the sender is in attempt {}, not {}", header_.number,
                                contribution.id.attempt));
  }
  Seat& seat = roster_[from];
  // Even from a rank that has left: if its farewell was lost with the last chief, it sends again.
  if (contribution.id.group == proto::log_group)
    return steps_.receive(now, from, streams_[static_cast<std::size_t>(from)], contribution);
  if (seat.state == SeatState::closed || seat.state == SeatState::failed) return;
  seat.note_round(now, contribution.id, call_and_site(contribution));
  rounds_.receive(now, from, std::move(contribution));
}

void Attempt::take(Time now, Rank from, proto::Repeat&& repeat) {
  Seat& seat = roster_[from];
  if (seat.state == SeatState::closed || seat.state == SeatState::failed) return;
  const proto::RoundId id = repeat.id;
  auto repetition = rounds_.recall(from, std::move(repeat));
  if (!repetition) return send(from, proto::UnknownKeys{id});
  seat.note_round(now, id, repetition->head->call_and_site);
  rounds_.receive(now, from, std::move(*repetition));
}

bool Attempt::take(Time now, const Ranks& senders, FoldedRound& folded) {
  // To visit each seat would take most of a round's time, and heartbeats bring the same news.
  constexpr std::int32_t most_visited = 4096;
  if (roster_.size() > most_visited && !roster_.may_lack_members())
    return rounds_.receive(now, senders, folded);
  const std::string call = call_and_site(folded.head);
  for (const Rank rank : senders) {
    hear(now, rank);
    Seat& seat = roster_[rank];
    if (seat.state == SeatState::closed || seat.state == SeatState::failed) return false;
    seat.note_round(now, folded.head.id, call);
  }
  return rounds_.receive(now, senders, folded);
}

bool Attempt::take(Time now, const Peer& relay, const Ranks& senders, const FoldedBatches& folded) {
  for (const Rank rank : senders) hear(now, rank);
  return steps_.receive(now, relay, senders, streams_, folded);
}

void Attempt::take(Time now, Rank from, const proto::Ping& ping) {
  Seat& seat = roster_[from];
  if (!ping.last_call.empty()) {
    const Time when = now - ping.last_call_age;
    // The time of one and the same call wavers with the delay of the heartbeat that tells of it.
    if (std::exchange(seat.last_call, ping.last_call) != ping.last_call ||
        ping.last_call_age < 1s) {
      seat.last_call_at = when;
      diagnosis_.note_advance(when);
    }
  }
  seat.losses = {ping.losses.dropped_calls + seat.refused_calls, ping.losses.skipped_values};
  if (std::exchange(seat.told_losses, ping.losses) != ping.losses) {
    chief_.report_losses(now, ranks_text({from}), seat.losses, ping.last_loss);
    if (ping.losses.dropped_calls > 0) chief_.attempts_with_losses.insert(header_.number);
  }
  seat.rounds_done = ping.rounds_done;
  for (const auto& [id, rounds] : ping.rounds_done) {
    if (auto* group = rounds_.group_of(from, id)) group->note_rounds_done(from, rounds);
  }
  send_latest_rows(from, limits::latest_row_bytes);
  for (const proto::Pong& pong : streams_[static_cast<std::size_t>(from)].pongs(chief_.on_disk))
    send(from, pong);
}

void Attempt::take(Rank from, proto::Config config) {
  if (header_.config_rank.value_or(from) < from) return;
  if (header_.config_rank == from && header_.config == config.values) return;
  header_.config_rank = from;
  header_.config = std::move(config.values);
  chief_.update.attempts.push_back(header_);
}

void Attempt::leave(Time now, Rank rank, const proto::Goodbye& goodbye) {
  hear(now, rank);
  if (goodbye.signal.empty()) steps_.finish_rank(now, rank);
  Seat& seat = roster_[rank];
  if (seat.state != SeatState::connected) return;
  leaving_ = rank;
  if (goodbye.place) {
    seat.place = goodbye.place;
    seat.place_at = now;
  }
  if (!goodbye.signal.empty() || !goodbye.error.empty()) {
    seat.ending = Ending::of(goodbye, now - goodbye.age);
    seat.has_died = !goodbye.signal.empty();
    vacate(now, rank, seat.has_died ? SeatState::lost : SeatState::failed, ending_text(goodbye));
  } else {
    // One that was lost and needed stays the cause of that.
    if (seat.failure.empty()) seat.ending = {Ending::Kind::closed, now};
    say(Severity::info, roster_.name(rank) + " left");
    vacate(now, rank, SeatState::closed, {});
  }
}

bool Attempt::take_last_calls(Time now, Rank rank, std::string_view spool) {
  LogStream& stream = streams_[static_cast<std::size_t>(rank)];
  try {
    return replay_spool(spool, stream.next_round(), [&](std::uint64_t round, Bytes batch) {
      steps_.take_spooled(now, rank, stream, round, std::move(batch));
    });
  } catch (const Malformed& error) {
    chief_.note_refusal(now, fmt::format("the last calls of rank {}: {}", rank, error.what()));
    return false;
  }
}

void Attempt::note_last_calls(Rank rank, bool were_found) {
  update_seat(rank);
  Seat& seat = roster_[rank];
  seat.may_lack_last_calls =
      !were_found && (!seat.last_steps.empty() || seat.last_call.starts_with("log("));
}

void Attempt::note_death(Time now, Rank rank, std::string_view spool) {
  Seat& seat = roster_[rank];
  if (seat.state != SeatState::connected && seat.state != SeatState::lost) return;
  seat.is_excusable = seat.is_known_to_run = false;
  // If it never came to this chief, calls before those are missing, and rows would not say so.
  const bool were_found = !roster_.peer(rank).empty() && take_last_calls(now, rank, spool);
  if (seat.state != SeatState::connected) {
    if (were_found && std::exchange(seat.may_lack_last_calls, false)) record_seat(rank);
    return;
  }
  if (seat.vitals.is_exiting) return leave(now, rank, {});
  note_last_calls(rank, were_found);
  seat.ending = {Ending::Kind::vanished, now};
  seat.has_died = true;
  vacate(now, rank, SeatState::lost, std::string(process_ended));
}

void Attempt::vacate(Time now, Rank rank, SeatState state, std::string failure) {
  Seat& seat = roster_[rank];
  roster_.set_state(rank, state);
  update_seat(rank);
  inquiry().note_departure(now, rank);
  steps_.note_departure(rank);
  if (!failure.empty()) {
    seat.failure = std::move(failure);
    if (!std::exchange(roster_.sealed, true) && seat.ending && roster_.any(SeatState::never_seen))
      roster_.failed_early_at = now;
    say(Severity::error, roster_.whereabouts(rank, now));
    if (!header_.failed_rank) {
      header_.failed_rank = rank;
      header_.failure = roster_.name(rank) + " " + seat.failure;
      chief_.update.attempts.push_back(header_);
      record_connected_seats(now);
      diagnosis_.advance(now, true, rounds_.waits(now));
    }
  }
  record_seat(rank);
  last_departure_ = now;
  // That looks at every member, so when a whole job leaves, the next tick does it once for all.
  constexpr int most_looks_in_a_tick = 16;
  if (++departures_in_tick_ <= most_looks_in_a_tick || !roster_.any(SeatState::connected))
    rounds_.advance(now);
  steps_.reconsider();
  end_if_deserted(now);
}

// Its relay has its spool, and so must be the first to tell of its death.
bool Attempt::is_watched_by_a_relay(Time now, Rank rank) const {
  const Peer& peer = roster_.peer(rank);
  if (!RelayLinks::is_relayed(peer)) return false;
  // Over a lane, the relay is on the rank's own host, and will tell as long as it lives.
  const Seat& seat = roster_[rank];
  const Time heard = std::max(seat.last_heard,
                              seat.is_on_lane ? chief_.relays.last_heard_by_way_of(peer) : Time());
  return now - heard < heartbeat_overdue(chief_.settings.heartbeat_timeout) + (5 * tick);
}

void Attempt::watch(Time now, Rank rank, ProcessCensus& processes) {
  Seat& seat = roster_[rank];
  const Duration timeout = chief_.settings.heartbeat_timeout;
  const bool is_lost_now = seat.state == SeatState::connected && now - seat.last_heard >= timeout;
  if ((now < next_probe_ || seat.is_out_of_sight || is_watched_by_a_relay(now, rank)) &&
      !is_lost_now)
    return;
  const ProcessCensus::State state = processes.of(seat.process);
  seat.is_known_to_run = state == ProcessCensus::State::runs;
  seat.is_out_of_sight = state == ProcessCensus::State::unknown;
  if (state == ProcessCensus::State::has_ended || (is_lost_now && seat.vitals.is_exiting)) {
    note_death(now, rank, chief_.lanes.take_spool(roster_.peer(rank), true));
  } else if (is_lost_now) {
    note_last_calls(rank,
                    take_last_calls(now, rank, chief_.lanes.take_spool(roster_.peer(rank), false)));
    seat.is_excusable = seat.failure.empty();
    vacate(now, rank, SeatState::lost,
           fmt::format("was lost: no heartbeat for {}; it froze, died or was cut off",
                       duration_text(timeout)));
  }
}

bool Attempt::awaits_a_paused_rank() const {
  return !is_superseded_ && roster_.has_only_excusable_failures() &&
         std::ranges::any_of(roster_.ranks_that_are(SeatState::lost),
                             [&](Rank rank) { return roster_[rank].is_known_to_run; });
}

void Attempt::advance(Time now, ProcessCensus& processes) {
  departures_in_tick_ = 0;
  // All that goes through the whole roster keeps to a few percent of this thread.
  if (now >= next_look_at_seats_) look_at_seats(now, processes);
  if (is_superseded_ && !running()) steps_.forget_written(true);
  rounds_.advance(now);
  steps_.reconsider();
  end_if_deserted(now);
  report_waiting(now);
  if (now - seats_recorded_ >= std::max<Duration>(5s, 200us * roster_.size()))
    record_connected_seats(now);
}

void Attempt::look_at_seats(Time now, ProcessCensus& processes) {
  next_look_at_seats_ = now + (2us * roster_.size());
  for (const Rank rank : roster_.all()) {
    const Seat& seat = roster_[rank];
    if (seat.state == SeatState::connected || (seat.is_excusable && running()) ||
        (seat.state == SeatState::lost && seat.is_known_to_run))
      watch(now, rank, processes);
  }
  // Looking at a process takes some tens of microseconds.
  if (now >= next_probe_) next_probe_ = now + std::max<Duration>(5 * tick, 1ms * processes.count());
  if (const auto failed = roster_.failed_early_at;
      failed && now >= *failed + chief_.settings.patience)
    roster_.failed_early_at.reset();
  if (running()) diagnose(now);
}

void Attempt::diagnose(Time now) {
  if (diagnosis_.take_new_stall(now) && roster_.any(SeatState::connected))
    say(Severity::warning, diagnosis_.stall_text(now) + chief_.advice_on_stacks);
  if (inquiry().is_gathering()) {
    for (const Rank rank : roster_.ranks_that_are(SeatState::connected)) update_seat(rank);
  }
  diagnosis_.advance(now, header_.failed_rank.has_value(), rounds_.waits(now));
  publish_findings(now);
  end_hung_job(now);
  const std::string warning =
      usage_.advance(now, diagnosis_.standstill(now), diagnosis_.hung_since());
  if (warning.empty()) return;
  say(Severity::warning, warning);
  if (const auto rank = roster_.first_connected()) send(*rank, proto::Notice{warning});
}

void Attempt::end_hung_job(Time now) {
  const Duration limit = chief_.settings.stop_after;
  if (limit == Duration::zero() || now < next_end_order_) return;
  if (!end_ticket_) {
    if (diagnosis_.certain_hang(now) < limit) return;
    inquiry().close();
    say(Severity::error,
        fmt::format("the job is ended, as it has hung for stop_after ({})", duration_text(limit)));
    // Else the first rank to obey would be named.
    if (const Finding* cause = root_cause(); cause != nullptr && !cause->ranks.empty()) {
      header_.failed_rank = cause->ranks[0];
      header_.failure = cause->text;
      record_connected_seats(now);
    }
    chief_.update.attempts.push_back(header_);
    end_ticket_ = {chief_.update.ticket, now + 5s};
  }
  // The incident must be saved, unless it is the disk that hangs.
  if (chief_.confirmed < end_ticket_->first && now < end_ticket_->second) return;
  next_end_order_ = now + 2s;
  constexpr std::size_t most_silent = 64;
  proto::EndOrder order;
  for (const Rank rank : roster_.all()) {
    const Seat& seat = roster_[rank];
    const bool may_be_stopped = seat.is_silent(now) || rank == header_.failed_rank;
    if (!seat.ending && may_be_stopped && seat.process.pid > 0 && order.silent.size() < most_silent)
      order.silent.push_back(seat.process);
  }
  const Bytes frame = proto::encode(order);
  for (const Rank rank : roster_.all()) {
    if (!roster_[rank].ending) chief_.out.send(roster_.peer(rank), frame);
  }
}

void Attempt::publish_findings(Time now) {
  // More ranks may be about to raise the same error.
  if (const Finding* cause = root_cause();
      cause != nullptr && cause->kind == Finding::Kind::raised && inquiry().is_securing_evidence())
    return;
  Findings findings = diagnosis_.findings();
  const bool has_changed = announcer_.announce(now, header_, findings);
  header_.findings = std::move(findings);
  tell_job_of_faults(now);
  const bool has_evidence = inquiry().take_news();
  if (!has_changed && !has_evidence) return;
  if (const Finding* cause = root_cause(); cause != nullptr && header_.failed_rank) {
    if (!std::ranges::binary_search(cause->ranks, *header_.failed_rank))
      header_.failed_rank = cause->ranks[0];
    header_.failure = cause->text;
  }
  chief_.update.attempts.push_back(header_);
  // A job's every checkpoint must not push real incidents out.
  if (const auto began = inquiry().began(); began && has_evidence && !inquiry().is_a_pause()) {
    if (incident_began_.first != *began) incident_began_ = {*began, chief_.wall_time(*began)};
    const double time = incident_began_.second;
    chief_.update.incidents.push_back(
        {header_.number, time, incident_text(header_, time, roster_, inquiry().stacks())});
  }
}

void Attempt::tell_job_of_faults(Time now) {
  const std::vector<std::string> lines = announcer_.take_fault_lines();
  // That launcher prints the findings itself.
  if (lines.empty() || header_.job.starts_with(own_launcher_prefix)) return;
  const Ranks alive = roster_.ranks_that_are(SeatState::connected);
  const auto listener = std::ranges::min_element(alive, {}, [&](Rank rank) {
    return std::pair(roster_[rank].is_silent(now),
                     std::ranges::binary_search(header_.findings[0].ranks, rank));
  });
  const std::optional<Rank> rank = listener != alive.end() ? *listener : leaving_;
  if (!rank) return;
  for (const std::string& line : lines) send(*rank, proto::Notice{line});
}

bool Attempt::awaits_a_verdict() const {
  return diagnosis_.inquiry().is_securing_evidence() && root_cause() == nullptr &&
         roster_.any(SeatState::failed);
}

const Finding* Attempt::root_cause() const {
  const Findings& causes = diagnosis_.inquiry().causes();
  return causes.empty() ? nullptr : causes.data();
}

void Attempt::add_to(JobStatus& status, Time now) {
  for (const Rank rank : roster_.ranks_that_are(SeatState::connected)) update_seat(rank);
  if (running()) {
    rounds_.add_to(status, now);
    diagnosis_.add_to(status, now);
    status.machines = usage_.machines.rows();
  }
  status.describe(header_, roster_, now);
  if (const std::string& warning = usage_.machines.disk_warning(); running() && !warning.empty())
    status.remarks.push_back({false, warning});
}

void Attempt::probe_everyone(Time now, ProcessCensus& processes) {
  for (const Rank rank : roster_.ranks_that_are(SeatState::connected)) {
    Seat& seat = roster_[rank];
    if (seat.is_out_of_sight || is_watched_by_a_relay(now, rank)) continue;
    const ProcessCensus::State state = processes.of(seat.process);
    seat.is_out_of_sight = state == ProcessCensus::State::unknown;
    if (state == ProcessCensus::State::has_ended)
      note_death(now, rank, chief_.lanes.take_spool(roster_.peer(rank), true));
  }
}

void Attempt::report_waiting(Time now) {
  if (now < next_waiting_report_ || roster_.sealed) return;
  next_waiting_report_ = now + 60s;
  if (const Ranks absent = roster_.ranks_that_are(SeatState::never_seen); !absent.empty()) {
    say(Severity::warning, "waiting for " + ranks_text(absent) + " to connect");
  }
}

void Attempt::combine_steps(Time now) {
  steps_.combine(now);
  if (is_ending_ && has_room_for_rows()) end_if_deserted(now);
}

void Attempt::end_if_deserted(Time now) {
  is_ending_ = false;
  if (!running() || roster_.any(SeatState::connected) || awaits_a_paused_rank()) return;
  if (roster_.sealed || !roster_.any(SeatState::never_seen) ||
      now >= last_departure_ + chief_.settings.patience) {
    roster_.sealed = true;
    is_ending_ = !steps_.combine_what_fits(now);
    if (!is_ending_) end(now);
  }
}

void Attempt::stop(Time now) {
  // Guests may have logged since the attempt ended.
  if (!running()) return steps_.combine_everything(now);
  for (const Rank rank : roster_.ranks_that_are(SeatState::connected)) {
    record_seat(rank);
    send(rank, proto::Farewell{.chief_stops = true});
  }
  end(now);
}

void Attempt::end(Time now) {
  is_ending_ = false;
  roster_.sealed = true;
  steps_.combine_everything(now);
  diagnosis_.conclude(now, header_.failed_rank.has_value(), rounds_.waits(now));
  publish_findings(now);
  usage_.close_window(now, diagnosis_.hung_since(), true);
  const std::string title = fmt::format("attempt {}", header_.number);
  if (const Ranks alive = roster_.ranks_that_are(SeatState::connected); !alive.empty()) {
    header_.outcome = AttemptOutcome::interrupted;
    say(Severity::warning, title + " is interrupted:" + roster_.whereabouts(alive, now));
  } else if (header_.was_stopped()) {
    header_.outcome = AttemptOutcome::interrupted;
    say(Severity::warning, title + " was stopped from outside");
  } else if (roster_.any(SeatState::failed) || roster_.any(SeatState::lost)) {
    header_.outcome = AttemptOutcome::failed;
    say(Severity::error,
        fmt::format("{} failed, first because {}{}", title, printable(header_.failure),
                    roster_.whereabouts(roster_.all(), now)));
  } else if (const Ranks absent = roster_.ranks_that_are(SeatState::never_seen); !absent.empty()) {
    header_.outcome = AttemptOutcome::incomplete;
    say(Severity::warning, title + " ended; " + ranks_text(absent) + " never connected");
  } else {
    header_.outcome = AttemptOutcome::completed;
    say(Severity::info, title + " completed");
  }
  chief_.update.attempts.push_back(header_);
}

void Attempt::record_connected_seats(Time now) {
  const Time since = std::exchange(seats_recorded_, now) - 2s;
  for (const Rank rank : roster_.ranks_that_are(SeatState::connected)) {
    if (roster_[rank].last_call_at >= since) record_seat(rank);
  }
}

void Attempt::update_seat(Rank rank) {
  Seat& seat = roster_[rank];
  steps_.update_last_steps(rank, seat.last_steps);
  if (!seat.last_call.empty()) seat.last_call_time = chief_.wall_time(seat.last_call_at);
}

void Attempt::record_seat(Rank rank) {
  update_seat(rank);
  const SeatRecord& record = roster_[rank];
  chief_.update.seats.push_back({header_.number, rank, record});
}

}  // namespace gatherd::core
