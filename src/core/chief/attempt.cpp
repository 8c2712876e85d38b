#include "core/chief/attempt.h"

#include <fmt/format.h>

#include "core/wording.h"
#include "proto/overloaded.h"
#include "proto/text.h"

namespace gatherd::core {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view process_ended = "died: its process ended without closing";

}  // namespace

Attempt::Attempt(Time now, ChiefContext& chief, const AttemptHistory& history, bool resumed)
    : context_(now, chief, history.header.number, history.header.world_size),
      header_(history.header),
      rounds_(context_),
      steps_(context_, history.marks),
      seats_recorded_(now),
      last_departure_(now),
      next_waiting_report_(now + 10s) {
  context_.resumed = resumed;
  context_.roster.restore(history.seats, now, chief.wall_time(now));
  if (header_.outcome == AttemptOutcome::interrupted) header_.outcome = AttemptOutcome::running;
  context_.roster.sealed = header_.failed_rank.has_value() || !running();
  chief.update.attempts.push_back(header_);
  if (running()) {
    context_.say(Severity::info,
                 fmt::format("attempt {} {}: {}{}", header_.number, resumed ? "goes on" : "begins",
                             counted(roster().all().size(), "rank"),
                             header_.job.empty() ? "" : ", launch " + quote(header_.job)));
  }
}

void Attempt::admit(Time now, const Peer& peer, const proto::Hello& hello) {
  const Rank rank = hello.rank;
  Seat& seat = context_.roster[rank];
  const bool new_connection = std::exchange(seat.peer, peer) != peer;
  if (seat.state == SeatState::never_seen) {
    seat.state = SeatState::connected;
    seat.incarnation = hello.incarnation;
    seat.process = hello.process;
    reopen();
    record_seat(rank);
    const std::string source =
        hello.rank_source.empty() ? "" : "; rank and size from " + printable(hello.rank_source);
    context_.say(Severity::info, roster().name(rank) + " joined" + source);
    if (!roster().any(SeatState::never_seen)) {
      context_.say(Severity::info, "every rank has joined");
      rounds_.advance(now);
    }
  } else if (new_connection && seat.state == SeatState::connected) {
    context_.say(Severity::info, roster().name(rank) + " reconnected");
  }
  hear(now, rank);
  context_.latest.forget_what_was_sent(rank);
  for (const proto::GroupId group : hello.ended_groups) rounds_.end_group(now, rank, group);
}

void Attempt::reopen() {
  if (running()) return;
  header_.outcome = AttemptOutcome::running;
  context_.chief.update.attempts.push_back(header_);
}

void Attempt::hear(Time now, Rank rank) {
  Seat& seat = context_.roster[rank];
  seat.last_heard = now;
  // What a dead process sent may still arrive after its death was noticed.
  if (seat.state != SeatState::lost || seat.failure == process_ended) return;
  seat.state = SeatState::connected;
  record_seat(rank);
  reopen();
  context_.say(Severity::warning,
               roster().name(rank) + " is back; it can log, but its collectives have ended");
}

void Attempt::receive(Time now, Rank from, proto::Message message) {
  hear(now, from);
  std::visit(
      Overloaded{
          [&](proto::Contribution& contribution) { take(now, from, std::move(contribution)); },
          [&](proto::Ping& ping) { take(now, from, ping); },
          [&](proto::Stack& stack) { stacks_.take(from, std::move(stack)); },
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
          [](auto& /*other*/) { throw proto::Malformed("only a chief sends that message"); },
      },
      message);
}

void Attempt::take(Time now, Rank from, proto::Contribution contribution) {
  if (contribution.id.attempt != header_.number) {
    throw proto::Malformed(fmt::format("the sender is in attempt {}, not {}", header_.number,
                                       contribution.id.attempt));
  }
  Seat& seat = context_.roster[from];
  // Even from a rank that has left: if its farewell was lost with the last chief, it sends again.
  if (contribution.id.group == proto::log_group) return steps_.receive(now, from, contribution);
  if (seat.state == SeatState::closed || seat.state == SeatState::failed) return;
  // A repeat is no new call.
  if (std::exchange(seat.last_round, contribution.id) != contribution.id) {
    seat.last_call = to_string(contribution.call);
    if (!contribution.site.empty()) seat.last_call.append(" at ").append(contribution.site);
    seat.last_call_at = now;
  }
  rounds_.receive(now, from, std::move(contribution));
}

void Attempt::take(Time now, Rank from, const proto::Ping& ping) {
  Seat& seat = context_.roster[from];
  if (!ping.last_call.empty()) {
    const Time when = now - ping.last_call_age;
    // The time of one and the same call wavers with the delay of the heartbeat that tells of it.
    if (std::exchange(seat.last_call, ping.last_call) != ping.last_call ||
        ping.last_call_age < 1s) {
      seat.last_call_at = when;
      context_.stall.note_advance(when);
    }
  }
  if (std::exchange(seat.losses, ping.losses) != ping.losses) {
    loss_lines_.say(
        now, Severity::warning,
        fmt::format("rank {} has so far dropped {} and skipped {}; most recently {}", from,
                    counted(ping.losses.dropped_calls, "log call"),
                    counted(ping.losses.skipped_values, "value"), printable(ping.last_loss)),
        context_.chief.out);
  }
  for (const auto& [id, rounds] : ping.rounds_done) {
    if (auto* group = rounds_.group_of(from, id)) group->note_rounds_done(from, rounds);
  }
  context_.latest.share(from, seat.peer, limits::latest_row_bytes, context_.chief.out);
  context_.send(from, steps_.pong_for(from));
}

void Attempt::take(Rank from, proto::Config config) {
  if (header_.config_rank.value_or(from) < from) return;
  if (header_.config_rank == from && header_.config == config.values) return;
  header_.config_rank = from;
  header_.config = std::move(config.values);
  context_.chief.update.attempts.push_back(header_);
}

void Attempt::leave(Time now, Rank rank, const proto::Goodbye& goodbye) {
  hear(now, rank);
  steps_.finish_rank(now, rank);
  if (roster()[rank].state != SeatState::connected) return;
  if (goodbye.error.empty()) {
    context_.say(Severity::info, roster().name(rank) + " left");
    vacate(now, rank, SeatState::closed, {});
  } else {
    vacate(now, rank, SeatState::failed, "left with an error: " + clip(goodbye.error, 2000));
  }
}

void Attempt::lose(Time now, Rank rank, std::string how) {
  vacate(now, rank, SeatState::lost, std::move(how));
}

void Attempt::vacate(Time now, Rank rank, SeatState state, std::string failure) {
  Seat& seat = context_.roster[rank];
  seat.state = state;
  update_seat(rank);
  if (!failure.empty()) {
    seat.failure = std::move(failure);
    seal();
    context_.say(Severity::error, roster().whereabouts(rank, now));
    if (!header_.failed_rank) {
      header_.failed_rank = rank;
      header_.failure = roster().name(rank) + " " + seat.failure;
      context_.chief.update.attempts.push_back(header_);
      record_connected_seats(now);
    }
  }
  record_seat(rank);
  last_departure_ = now;
  rounds_.advance(now);
  steps_.advance(now);
  end_if_deserted(now);
}

void Attempt::advance(Time now, const ProcessProbe& has_ended) {
  const Duration timeout = context_.chief.settings.heartbeat_timeout;
  for (const Rank rank : roster().all()) {
    const Seat& seat = roster()[rank];
    const Duration silence = now - seat.last_heard;
    if (seat.state != SeatState::connected || silence <= heartbeat_overdue(timeout)) continue;
    if (has_ended(seat.process)) {
      lose(now, rank, std::string(process_ended));
    } else if (silence >= timeout) {
      lose(now, rank,
           fmt::format("was lost: no heartbeat for {}; it froze, died or was cut off",
                       duration_text(timeout)));
    }
  }
  rounds_.advance(now);
  steps_.advance(now);
  end_if_deserted(now);
  report_waiting(now);
  if (now - seats_recorded_ >= 5s) record_connected_seats(now);
  if (context_.stall.take_new_stall(now) && roster().any(SeatState::connected)) {
    context_.say(Severity::warning, stall_text(now) + context_.chief.advice_on_stacks);
  }
}

std::string Attempt::stall_text(Time now) const {
  return fmt::format("no rank has advanced for {}, which is unusually long:{}",
                     duration_text(context_.stall.standstill(now)),
                     roster().whereabouts(roster().ranks_that_are(SeatState::connected), now));
}

void Attempt::add_to(JobStatus& status, Time now) {
  for (const Rank rank : roster().ranks_that_are(SeatState::connected)) update_seat(rank);
  if (running()) {
    rounds_.add_to(status, now);
    status.stragglers = context_.alerts.stragglers();
    status.standstill_seconds = Seconds(context_.stall.standstill(now)).count();
    if (context_.stall.is_stalled(now) && status.waits.empty())
      status.findings.push_back({true, stall_text(now)});
  }
  status.describe(header_, roster(), now);
  for (std::string& line : context_.alerts.summary())
    status.findings.push_back({false, std::move(line)});
}

void Attempt::probe_everyone(Time now, const ProcessProbe& has_ended) {
  for (const Rank rank : roster().ranks_that_are(SeatState::connected)) {
    if (has_ended(roster()[rank].process)) lose(now, rank, std::string(process_ended));
  }
}

void Attempt::excuse_silence(Duration pause) {
  for (const Rank rank : roster().all()) context_.roster[rank].last_heard += pause;
  context_.stall.excuse_silence(pause);
}

void Attempt::report_waiting(Time now) {
  if (now < next_waiting_report_ || roster().sealed) return;
  next_waiting_report_ = now + 60s;
  if (const Ranks absent = roster().ranks_that_are(SeatState::never_seen); !absent.empty()) {
    context_.say(Severity::warning, "waiting for " + ranks_text(absent) + " to connect");
  }
}

void Attempt::end_if_deserted(Time now) {
  if (!running() || roster().any(SeatState::connected)) return;
  if (roster().sealed || !roster().any(SeatState::never_seen) ||
      now >= last_departure_ + context_.chief.settings.patience) {
    end(now);
  }
}

void Attempt::stop(Time now) {
  if (!running()) return;
  for (const Rank rank : roster().ranks_that_are(SeatState::connected)) {
    record_seat(rank);
    context_.send(rank, proto::Farewell{.chief_stops = true});
  }
  end(now);
}

void Attempt::end(Time now) {
  seal();
  steps_.write_everything();
  const std::string title = fmt::format("attempt {}", header_.number);
  if (const Ranks alive = roster().ranks_that_are(SeatState::connected); !alive.empty()) {
    header_.outcome = AttemptOutcome::interrupted;
    context_.say(Severity::warning, title + " is interrupted:" + roster().whereabouts(alive, now));
  } else if (roster().any(SeatState::failed) || roster().any(SeatState::lost)) {
    header_.outcome = AttemptOutcome::failed;
    context_.say(Severity::error,
                 fmt::format("{} failed, first because {}{}", title, printable(header_.failure),
                             roster().whereabouts(roster().all(), now)));
  } else if (const Ranks absent = roster().ranks_that_are(SeatState::never_seen); !absent.empty()) {
    header_.outcome = AttemptOutcome::incomplete;
    context_.say(Severity::warning, title + " ended; " + ranks_text(absent) + " never connected");
  } else {
    header_.outcome = AttemptOutcome::completed;
    context_.say(Severity::info, title + " completed");
  }
  context_.chief.update.attempts.push_back(header_);
}

void Attempt::record_connected_seats(Time now) {
  const Time since = std::exchange(seats_recorded_, now) - 2s;
  for (const Rank rank : roster().ranks_that_are(SeatState::connected)) {
    if (roster()[rank].last_call_at >= since) record_seat(rank);
  }
}

void Attempt::update_seat(Rank rank) {
  Seat& seat = context_.roster[rank];
  seat.last_steps = steps_.last_steps(rank);
  if (!seat.last_call.empty()) seat.last_call_time = context_.chief.wall_time(seat.last_call_at);
}

void Attempt::record_seat(Rank rank) {
  update_seat(rank);
  const SeatRecord& record = roster()[rank];
  context_.chief.update.seats.push_back({header_.number, rank, record});
}

}  // namespace gatherd::core
