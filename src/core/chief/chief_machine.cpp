#include "core/chief/chief_machine.h"

#include <fmt/format.h>

#include <ranges>

#include "base/text.h"
#include "core/wording.h"

namespace gatherd::core {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t most_kept_attempts = 16;

/// Leaves `last` as it is if none of these seats has logged in that phase.
void note_last_auto_step(const auto& seats, std::optional<std::int64_t>& last) {
  std::optional<std::int64_t> own;
  for (const SeatRecord& seat : seats) {
    if (const auto found = seat.last_steps.find("auto"); found != seat.last_steps.end())
      own = std::max(own.value_or(0), found->second);
  }
  if (own) last = own;
}

}  // namespace

ChiefMachine::ChiefMachine(Time now, ChiefSettings settings, proto::Welcome identity,
                           const RunHistory& history, ProcessProbes probes, LaneProbes lanes)
    : context_(std::move(settings), history.marks),
      identity_(std::move(identity)),
      probes_(std::move(probes)),
      started_(now),
      running_time_(now),
      now_(now) {
  context_.lanes = std::move(lanes);
  context_.dir = identity_.dir;
  context_.attempts_with_losses = history.attempts_with_losses();
  context_.may_fold = identity_.accepts_key_sets;
  identity_.heartbeat_timeout =
      std::chrono::ceil<proto::Milliseconds>(context_.settings.heartbeat_timeout);
  identity_.patience = std::chrono::ceil<proto::Milliseconds>(context_.settings.patience);
  context_.advice_on_stacks =
      fmt::format("\nRun `gatherd status --stacks {}` to see where each rank is.",
                  identity_.dir.empty() ? "--address ADDRESS" : printable(identity_.dir));
  if (!history.attempts.empty()) next_attempt_ = history.attempts.rbegin()->first + 1;
  for (const auto& [number, past] : history.attempts) {
    note_last_auto_step(past.seats, identity_.last_auto_step);
    if (!past.may_resume() || number + most_kept_attempts < next_attempt_) continue;
    Attempt& attempt = attempts_.try_emplace(number, now, context_, past, true).first->second;
    if (number + 1 < next_attempt_) attempt.supersede();
  }
  probe_everyone(now);
}

Attempt* ChiefMachine::newest_attempt() {
  return attempts_.empty() ? nullptr : &attempts_.rbegin()->second;
}

void ChiefMachine::probe_everyone(Time now) {
  ProcessCensus processes(probes_);
  for (auto& [number, attempt] : attempts_) attempt.probe_everyone(now, processes);
}

void ChiefMachine::receive(Time now, const Peer& from, const Bytes& frame) {
  // A peer may choose its own name.
  if (!RelayLinks::is_relayed(from)) receive_frame(move_to(now), from, frame, std::nullopt);
}

void ChiefMachine::receive_frame(Time now, const Peer& from, const Bytes& frame,
                                 std::optional<RelayLinks::LinkId> link) {
  try {
    proto::Message message = proto::decode(frame);
    if (const auto* bundle = std::get_if<proto::Bundle>(&message))
      return unpack(now, from, *bundle);
    if (link) {
      if (const auto* folded = std::get_if<proto::Folded>(&message))
        return receive_relayed(now, *link, *folded);
      if (const auto* death = std::get_if<proto::Death>(&message))
        return receive_relayed(now, from, *death);
    } else if (const auto* hello = std::get_if<proto::RelayHello>(&message)) {
      return context_.relays.greet(now, from, *hello, relay_terms(), context_.out);
    } else if (std::holds_alternative<proto::Goodbye>(message) && context_.relays.dismiss(from)) {
      return;
    }
    dispatch(now, from, std::move(message));
  } catch (const Malformed& error) {
    const auto* seated = seating_.find(from);
    if (const auto* guest = context_.guests.at(from); guest != nullptr || seated != nullptr) {
      context_.note_refusal(
          now,
          fmt::format("a message from {}: {}",
                      guest != nullptr ? guest->title : ranks_text({seated->rank}), error.what()));
      context_.out.send(from,
                        proto::Notice{fmt::format("a message was refused: {}", error.what())});
    } else {
      std::string reason = error.what();
      context_.note_refusal(now, "a message from a stranger: " + reason);
      if (dynamic_cast<const proto::WrongVersion*>(&error) != nullptr)
        reason.append("; ").append(proto::WrongVersion::advice);
      context_.out.send(from, proto::Refusal{std::move(reason)});
    }
  }
}

void ChiefMachine::dispatch(Time now, const Peer& from, proto::Message&& message) {
  if (auto* hello = std::get_if<proto::Hello>(&message)) return greet(now, from, std::move(*hello));
  if (const auto* query = std::get_if<proto::StatusQuery>(&message))
    return answer(now, from, *query);
  if (const auto* query = std::get_if<proto::ExcerptQuery>(&message)) {
    context_.out.excerpt_queries.emplace_back(from, *query);
    return;
  }
  const auto* seated = seating_.find(from);
  GuestList::Guest* guest = seated == nullptr ? context_.guests.at(from) : nullptr;
  if (seated == nullptr && guest == nullptr) return context_.out.send(from, proto::Reintroduce{});
  const auto* goodbye = std::get_if<proto::Goodbye>(&message);
  if (guest != nullptr) {
    if (goodbye != nullptr) owe_farewell(from);
    return guest_desk_.receive(now, *guest, message, attempts_.rbegin()->second);
  }
  Attempt& attempt = attempts_.at(seated->attempt);
  if (goodbye == nullptr) return attempt.receive(now, seated->rank, std::move(message));
  // A rank's peers notice its death sooner than the chief does.
  if (!goodbye->error.empty() && !attempt.header().failed_rank) probe_everyone(now);
  attempt.leave(now, seated->rank, *goodbye);
  if (goodbye->error.empty()) {
    owe_farewell(from);
  } else {
    held_back_.emplace(from, seated->attempt);
  }
  if (!attempt.running() || !attempt.inquiry().is_securing_evidence()) release_held_back();
  decide_on_waiting(now);
}

void ChiefMachine::owe_farewell(const Peer& peer) {
  if (farewells_.size() < limits::guests + (2 * seating_.size()))
    farewells_.emplace_back(context_.update.ticket, peer);
}

void ChiefMachine::release_held_back() {
  std::erase_if(held_back_, [&](const auto& entry) {
    const auto attempt = attempts_.find(entry.second);
    if (attempt != attempts_.end() && attempt->second.running() &&
        attempt->second.inquiry().is_securing_evidence())
      return false;
    owe_farewell(entry.first);
    return true;
  });
}

void ChiefMachine::greet(Time now, const Peer& from, proto::Hello hello) {
  if (const auto* seated = seating_.find(from); seated != nullptr) {
    const Seat& seat = attempts_.at(seated->attempt).roster()[seated->rank];
    if (hello.guest || seated->rank != hello.rank || seat.incarnation != hello.incarnation) {
      throw Malformed("a connection cannot speak for another worker");
    }
  }
  if (hello.guest) return guest_desk_.greet(now, from, hello, newest_attempt(), identity_);
  if (context_.guests.at(from) != nullptr) throw Malformed("a guest cannot become a rank");
  // A relaunch must not land in the attempt of ranks that died a moment ago.
  if (!hello.attempt && (!last_full_probe_ || now - *last_full_probe_ > 4 * tick)) {
    last_full_probe_ = now;
    probe_everyone(now);
  }
  hello.expects_relays = hello.expects_relays || RelayLinks::is_relayed(from);
  const std::string incarnation = hello.incarnation;
  Newcomer newcomer{from, std::move(hello), now, now};
  if (auto known = waiting_.extract(incarnation)) {
    newcomer.since = known.mapped().since;
    newcomer.told_why = known.mapped().told_why;
  }
  if (!decide_on(now, newcomer) && waiting_.size() < limits::world_size) {
    waiting_.emplace(incarnation, std::move(newcomer));
  }
}

bool ChiefMachine::decide_on(Time now, Newcomer& newcomer) {
  const proto::Hello& hello = newcomer.hello;
  Memberships memberships;
  for (const auto& [number, attempt] : attempts_)
    memberships.emplace(number, Membership{attempt.header(), attempt.roster()});
  const Admission admission =
      judge(now, hello, newcomer.since, memberships, next_attempt_, context_.settings);
  const auto who = [&] {
    return fmt::format("rank {} ({}, pid {})", hello.rank, printable(hello.process.host),
                       hello.process.pid);
  };
  switch (admission.kind) {
    case Admission::Kind::wait:
      if (now - newcomer.since > 2s && !std::exchange(newcomer.told_why, true)) {
        context_.out.say(Severity::warning,
                         fmt::format("a new {} waits: {}", who(), admission.reason));
        context_.out.send(newcomer.peer, proto::Notice{"waiting to join: " + admission.reason});
      }
      return false;
    case Admission::Kind::refuse:
      context_.note_refusal(now, fmt::format("{}: {}", who(), admission.reason));
      context_.out.send(newcomer.peer, proto::Refusal{admission.reason});
      break;
    case Admission::Kind::open_next:
      for (auto& [number, attempt] : attempts_) attempt.supersede();
      [[fallthrough]];
    case Admission::Kind::open_ahead:
      open_attempt(now, next_attempt_, hello, false);
      seat(now, next_attempt_ - 1, newcomer);
      break;
    case Admission::Kind::resume_unknown:
      for (auto& [number, attempt] : attempts_) attempt.supersede();
      open_attempt(now, admission.attempt, hello, true);
      [[fallthrough]];
    case Admission::Kind::join:
      seat(now, admission.attempt, newcomer);
  }
  return true;
}

void ChiefMachine::decide_on_waiting(Time now) {
  constexpr Duration gave_up_after = 3s;
  ProcessCensus processes(probes_);
  for (auto it = waiting_.begin(); it != waiting_.end();) {
    Newcomer& newcomer = it->second;
    const bool settled = now - newcomer.last_asked > gave_up_after ||
                         processes.of(newcomer.hello.process) == ProcessCensus::State::has_ended ||
                         decide_on(now, newcomer);
    it = settled ? waiting_.erase(it) : std::next(it);
  }
}

void ChiefMachine::open_attempt(Time now, AttemptNumber number, const proto::Hello& hello,
                                bool resumed) {
  for (auto& [older, attempt] : attempts_) {
    if (attempt.running()) continue;
    // Guests may have logged since it ended.
    attempt.steps().combine_everything(now);
    attempt.supersede();
  }
  if (const Attempt* newest = newest_attempt()) {
    const Roster& roster = newest->roster();
    const auto seat_of = [&](Rank rank) -> const Seat& { return roster[rank]; };
    note_last_auto_step(std::views::transform(roster.all(), seat_of), identity_.last_auto_step);
  }
  next_attempt_ = number + 1;
  std::erase_if(attempts_, [&](const auto& entry) {
    return !entry.second.running() && entry.first + most_kept_attempts < next_attempt_;
  });
  seating_.erase_if([&](AttemptNumber older) { return !attempts_.contains(older); });
  const AttemptHistory fresh{
      .header = {.number = number, .job = hello.job, .world_size = hello.world_size}};
  attempts_.try_emplace(number, now, context_, fresh, resumed);
}

void ChiefMachine::seat(Time now, AttemptNumber number, const Newcomer& newcomer) {
  Attempt& attempt = attempts_.at(number);
  seating_.erase(attempt.roster().peer(newcomer.hello.rank));
  seating_.set(newcomer.peer, {number, newcomer.hello.rank});
  has_admitted_ = true;
  identity_.attempt = number;
  proto::Welcome welcome = identity_;
  welcome.watches_machines = context_.settings.system_every > Duration::zero();
  if (!RelayLinks::is_relayed(newcomer.peer) &&
      has_descriptors_for_lanes(attempt.roster().size(), context_.settings.connection_limit))
    welcome.lane = context_.lanes.offer();
  context_.out.send(newcomer.peer, welcome);
  attempt.admit(now, newcomer.peer, newcomer.hello);
}

void ChiefMachine::combine_steps() {
  const auto has_news = [](const auto& entry) { return entry.second.may_have_ready_steps(); };
  if (std::ranges::none_of(attempts_, has_news)) return;
  for (auto& [number, attempt] : attempts_) attempt.combine_steps(now_);
  keep_log_memory_in_bounds(now_);
  update_record_lag();
}

bool ChiefMachine::has_backlog() const {
  return std::ranges::any_of(attempts_,
                             [](const auto& entry) { return entry.second.has_backlog(); });
}

void ChiefMachine::acknowledge_batches() {
  for (auto& [number, attempt] : attempts_) attempt.steps().acknowledge();
}

void ChiefMachine::keep_log_memory_in_bounds(Time now) {
  std::uint64_t written = 0;
  for (auto& [number, attempt] : attempts_) attempt.steps().forget_written();
  for (auto& [number, attempt] : attempts_) {
    while (!context_.log_memory.has_room_for(0)) {
      PhaseSteps* phase = attempt.steps().phase_with_oldest_step();
      if (phase == nullptr) break;
      phase->write_oldest();
      attempt.steps().forget_written();
      ++written;
    }
  }
  if (written == 0) return;
  const std::uint64_t limit =
      std::max(context_.settings.max_log_bytes, context_.log_memory.limit());
  memory_lines_.say(now, Severity::warning,
                    fmt::format("wrote {} early: open steps fill max_log_bytes ({})",
                                counted(written, "step"), size_text(limit)),
                    context_.out);
}

Time ChiefMachine::move_to(Time now) {
  now_ = started_ + running_time_.elapsed(now);
  context_.paused = now - now_;
  return now_;
}

void ChiefMachine::advance(Time now) {
  now = move_to(now);
  ProcessCensus processes(probes_);
  for (auto& [number, attempt] : attempts_) attempt.advance(now, processes);
  release_held_back();
  guest_desk_.advance(now);
  spool_parts_.forget_unheard_since(now - context_.settings.heartbeat_timeout);
  context_.relays.advance(now, context_.settings.heartbeat_timeout, context_.out);
  decide_on_waiting(now);
  answer_queries(now);
}

void ChiefMachine::decide(const GatheredRound& round, Outcome&& outcome) {
  const auto attempt = attempts_.find(round.id.attempt);
  if (attempt == attempts_.end()) return;
  if (auto* group = attempt->second.rounds().group_of(round.ranks.front(), round.id.group)) {
    group->receive_outcome(round.id.round, std::move(outcome));
  }
}

std::optional<RecordUpdate> ChiefMachine::take_update() {
  RecordUpdate& update = context_.update;
  if (!context_.changed_tracks.empty() || !update.rows.empty()) {
    Track::collect_marks(context_.changed_tracks, update, context_.on_disk);
    for (auto& [number, attempt] : attempts_) attempt.steps().collect_marks(update.marks);
  }
  const bool has_rows_to_come = !farewells_.empty() && has_backlog();
  const bool awaited =
      !farewells_.empty() && farewells_.back().first == update.ticket && !has_rows_to_come;
  if (update.rows.empty() && update.marks.calls.empty() && update.attempts.empty() &&
      update.seats.empty() && update.time_windows.empty() && update.system_rows.empty() &&
      !awaited) {
    return std::nullopt;
  }
  if (has_rows_to_come) {
    for (auto& [ticket, peer] : farewells_) ticket += ticket == update.ticket ? 1 : 0;
  }
  unwritten_.emplace_back(update.ticket, std::exchange(context_.update_bytes, 0));
  return std::exchange(update, {.ticket = update.ticket + 1});
}

void ChiefMachine::confirm(Time now, Ticket handled, Ticket written) {
  now = move_to(now);
  context_.confirmed = handled;
  context_.on_disk = written;
  for (; !unwritten_.empty() && unwritten_.front().first <= handled; unwritten_.pop_front()) {
    context_.row_bytes -= unwritten_.front().second;
  }
  update_record_lag();
  for (auto& [number, attempt] : attempts_) attempt.rounds().advance(now);
  for (; !farewells_.empty() && farewells_.front().first <= handled; farewells_.pop_front())
    say_farewell(farewells_.front().second);
}

void ChiefMachine::note_shortfall(Shortfall shortfall) {
  if (Attempt* newest = newest_attempt();
      newest != nullptr && shortfall.dropped_rows > shortfall_.dropped_rows)
    newest->note_lost_rows(shortfall.dropped_rows - shortfall_.dropped_rows);
  shortfall_ = std::move(shortfall);
}

void ChiefMachine::say_farewell(const Peer& peer) {
  const bool stops = done();
  const Attempt* newest = newest_attempt();
  const std::uint64_t kept = shortfall_.cause.empty() ? 0 : shortfall_.kept_rows;
  const std::uint64_t lost =
      (newest != nullptr ? newest->header().lost_rows : 0) + (stops ? kept : 0);
  const auto warn = [&](std::uint64_t rows, std::string_view how) {
    context_.out.send(peer, proto::Notice{fmt::format(
                                "the record lacks {} that the disk {}{}{}", counted(rows, "row"),
                                how, kept > 0 ? ": " : "", kept > 0 ? shortfall_.cause : "")});
  };
  if (lost > 0) warn(lost, "did not take");
  if (kept > 0 && !stops) warn(kept, "must take before the chief stops");
  context_.out.send(peer, proto::Farewell{.chief_stops = stops});
}

void ChiefMachine::pass_on_complaint(const std::string& text) {
  if (attempts_.empty()) return;
  const Roster& roster = attempts_.rbegin()->second.roster();
  if (const auto alive = roster.first_connected()) {
    context_.out.send(roster.peer(*alive), proto::Notice{"the chief says: " + text});
  }
}

void ChiefMachine::update_record_lag() {
  const bool lags = !context_.has_room_for_rows() || has_backlog();
  for (auto& [number, attempt] : attempts_) attempt.steps().set_record_lagging(lags);
}

bool ChiefMachine::done() const {
  // Even with no patience at all, the rank that started this chief needs a moment to connect.
  const Duration first_wait = std::max<Duration>(context_.settings.patience, 10s);
  return context_.settings.exit_when_done && waiting_.empty() &&
         (has_admitted_ || now_ - started_ > first_wait) && held_back_.empty() &&
         std::ranges::none_of(attempts_, [](const auto& entry) {
           return entry.second.running() || entry.second.awaits_latecomers();
         });
}

bool ChiefMachine::has_connected_ranks() const {
  return std::ranges::any_of(
      attempts_, [](const auto& entry) { return entry.second.roster().any(SeatState::connected); });
}

bool ChiefMachine::combine_before_stop(Time now) {
  now = move_to(now);
  if (!std::exchange(is_stopping_, true)) probe_everyone(now);
  return std::ranges::all_of(
      attempts_, [&](auto& entry) { return entry.second.steps().combine_what_fits(now); });
}

void ChiefMachine::stop(Time now) {
  now = move_to(now);
  probe_everyone(now);
  for (auto& [number, attempt] : attempts_) attempt.stop(now);
  release_held_back();
}

void ChiefMachine::see_guests_off() {
  for (GuestList::Guest* guest : context_.guests.present()) {
    guest_desk_.send_pongs(*guest);
    context_.out.send(guest->peer, proto::Farewell{.chief_stops = true});
  }
}

}  // namespace gatherd::core
