#include "core/chief/steps/phase_steps.h"

#include <algorithm>
#include <ranges>

#include "core/chief/shared/fill_row.h"

namespace gatherd::core {
namespace {

/// Long enough for the values of many guests to share a row.
constexpr Duration guests_linger = std::chrono::seconds(1);

void add_ranks(Ranks& ranks, const Ranks& more) {
  std::ranges::copy_if(more, std::back_inserter(ranks), std::not_fn(is_guest));
  std::ranges::sort(ranks);
  ranks.erase(std::ranges::unique(ranks).begin(), ranks.end());
}

/// Where the part of that pass is, or belongs.
auto part_of(Draft& draft, const JobPass& pass) {
  return std::ranges::find_if(
      draft.parts, [&](const Draft::Part& part) { return part.pass->order >= pass.order; });
}

void name_pass(Row& row, const JobPass& pass) {
  row.pass = pass.order / room_between_passes;
  row.subpass = pass.order % room_between_passes;
  row.left = pass.left;
}

}  // namespace

PhaseSteps::PhaseSteps(Time now, const AttemptView& attempt, KeptSteps& kept, std::string name,
                       const Marks& inherited)
    : attempt_(attempt),
      kept_(kept),
      name_(std::move(name)),
      passes_(inherited, attempt.number, name_, attempt.roster.size()),
      progress_(now, attempt, name_, passes_),
      now_(now),
      warnings_(attempt) {
  const auto first = inherited.saved.upper_bound({attempt.number, name_, 0});
  const auto end = inherited.saved.upper_bound({attempt.number, name_, INT64_MAX / 2});
  if (first != end) next_id_ = std::get<2>(std::prev(end)->first) + 1;
  for (const auto& [draft, saved] : std::ranges::subrange(first, end))
    restore(std::get<2>(draft), saved);
}

void PhaseSteps::add(Time now, LoggedArrival arrival, bool recorded) {
  now_ = now;
  const proto::LoggedCall& call = *arrival.call;
  const std::span<const Caller> callers = arrival.callers;
  if (call.dropped_through >= 0) {
    for (const Caller& caller : callers) {
      if (!recorded) progress_.note_gap(caller.rank, call.step, call.dropped_through);
    }
    return arrival.record();
  }
  if (is_guest(arrival.sender())) {
    if (recorded || call.values.empty()) return arrival.record();
    return add_of_guest(std::move(arrival));
  }
  const auto is_behind = [&](const Caller& caller) {
    return call.step <= progress_[caller.rank].finished;
  };
  // A call with no values counts only for those who have not finished its step.
  if (call.values.empty() && callers.size() > 1 &&
      (call.pass.serial != 0 || std::ranges::any_of(callers, is_behind))) {
    for (const Caller& caller : callers) add(now, {{&caller, 1}, nullptr, &call}, recorded);
    return;
  }
  first_step_ = std::min(first_step_, call.step);
  SharedPass pass = passes_.at(0);
  if (call.pass.serial != 0) {
    for (const Caller& caller : callers) pass = follow_pass(caller.rank, call);
  }
  if (recorded || (call.values.empty() && is_behind(callers.front()))) {
    arrival.record();
  } else if (is_behind(callers.front()) && !attempt_.roster[arrival.sender()].tells_passes) {
    write_alone(std::move(arrival));
  } else {
    add_of_ranks(std::move(arrival), pass);
  }
  // Ranks that were level finish the same steps.
  std::optional<std::int64_t> last_finished;
  for (const Caller& caller : callers) {
    const std::int64_t finished = progress_[caller.rank].finished;
    progress_.note(now, caller.rank, call);
    if (std::exchange(last_finished, finished) != finished)
      start_patience(finished, progress_[caller.rank].finished);
  }
}

SharedPass PhaseSteps::follow_pass(Rank rank, const proto::LoggedCall& call) {
  const RankProgress::Position& own = progress_[rank];
  const auto [pass, changed] = passes_.find_or_add(rank, call.pass);
  if (changed) rehome(*changed);
  const bool enters = call.pass.goes_over_steps_again() && pass->order > own.pass_order;
  if (enters || (call.pass.is_first_step() && call.pass.repeated >= 0)) {
    const std::int64_t finished = own.finished;
    progress_.note_return(rank, call.pass);
    start_patience(finished, own.finished);
    if (enters) progress_.enter(rank, pass->order, call.step);
  }
  return pass;
}

void PhaseSteps::add_of_ranks(LoggedArrival arrival, const SharedPass& pass) {
  const std::int64_t number = arrival.call->step;
  Step& step = open_step(number);
  Draft& draft = step.calls.draft_for(pass, passes_, next_id_);
  auto part = part_of(draft, *pass);
  if (part == draft.parts.end() || part->pass != pass) {
    part = draft.parts.insert(part, {pass});
    if (pass->order > 0) movable_.insert(movable_.end(), number);
  }
  RankSet& came = wait_for(step, number, draft, arrival.sender()).came;
  std::size_t newcomers = 0;
  for (const Caller& caller : arrival.callers) {
    newcomers += part->senders.add(caller.rank) ? 1 : 0;
    came.add(caller.rank);
  }
  part->calls.add(std::move(arrival), newcomers, attempt_.memory, attempt_.key_rules);
}

void PhaseSteps::add_of_guest(LoggedArrival arrival) {
  const std::int64_t number = arrival.call->step;
  Step& step = open_step(number);
  StepDrafts::Guests& guests = step.calls.guests_now(passes_);
  guests.calls.add(std::move(arrival), 0, attempt_.memory, attempt_.key_rules);
  guests.has_news = true;
  // Any other wait of the step ends with a row for them too.
  if (step.waits == 0) step.guests_wait = begin_wait(step, of_guests, {next_id_++, number}).id;
}

void PhaseSteps::finish_last_step(Time now, Rank rank) {
  now_ = now;
  const std::int64_t finished = progress_[rank].finished;
  progress_.note_close(rank);
  start_patience(finished, progress_[rank].finished);
}

void PhaseSteps::renew_lease(Draft& draft) {
  // The nodes of maps and lists, and what the allocator adds to each.
  constexpr std::size_t bytes_per_draft = 512;
  constexpr std::size_t bytes_per_wait = 256;
  const std::size_t for_ranks = attempt_.roster.all().size() / 4;
  draft.lease = attempt_.memory.take(bytes_per_draft + for_ranks +
                                     (draft.wait != 0 ? bytes_per_wait + for_ranks : 0) +
                                     (draft.missing ? draft.missing->size() * sizeof(Rank) : 0));
}

PhaseSteps::Step& PhaseSteps::open_step(std::int64_t number) {
  Step& step = steps_.try_emplace(steps_.end(), number, StepDrafts(number))->second;
  if (const auto kept = std::exchange(step.kept, {})) kept_.remove(*kept);
  return step;
}

PhaseSteps::Kind PhaseSteps::line_of(const Draft& draft) const {
  return lines_[revisited].waits.contains(draft.wait) ? revisited : rising;
}

RowWait& PhaseSteps::wait_for(Step& step, std::int64_t number, Draft& draft,
                              std::optional<Rank> first) {
  std::map<std::int64_t, RowWait>& new_steps = lines_[rising].waits;
  if (draft.wait != 0) {
    return line_of(draft) == rising ? new_steps.at(number) : lines_[revisited].waits.at(draft.wait);
  }
  // From now on the guests' values wait for the ranks.
  if (step.guests_wait != 0) end_wait(step, of_guests, step.guests_wait);
  RowWait wait{.id = draft.wait = next_id_++, .step = number, .draft = &draft};
  if (first) {
    const RankProgress::Position& own = progress_[*first];
    wait.pass_order = own.pass_order;
    if (number <= own.finished) wait.reach = own.highest;
  } else {
    wait.pass_order = std::min(draft.parts.back().pass->order, passes_.jobs_order());
    for (const Draft::Part& part : draft.parts) {
      for (const Rank rank : part.senders.list()) wait.came.add(rank);
    }
  }
  renew_lease(draft);
  // A later pass does not get ahead of the rows of an earlier one in that line.
  const bool would_overtake =
      draft.parts.back().pass->order > 0 && new_steps.upper_bound(number) != new_steps.end();
  const bool is_new = first && !would_overtake && wait.reach < 0 && !draft.was_written &&
                      !draft.is_late && !draft.parts.back().pass->repeats(number) &&
                      !new_steps.contains(number);
  return begin_wait(step, is_new ? rising : revisited, std::move(wait));
}

RowWait& PhaseSteps::begin_wait(Step& step, Kind kind, RowWait wait) {
  Line& line = lines_[kind];
  const std::int64_t key = kind == rising ? wait.step : wait.id;
  const Duration patience = attempt_.settings.patience;
  wait.opened = now_;
  if (kind != rising) {
    const Time due = now_ + (kind == of_guests ? std::min(guests_linger, patience) : patience);
    wait.due = due;
    line.due.emplace(due, key);
  }
  ++step.waits;
  return line.waits.emplace_hint(line.waits.end(), key, std::move(wait))->second;
}

RowWait PhaseSteps::end_wait(Step& step, Kind kind, std::int64_t key) {
  RowWait wait = std::move(lines_[kind].waits.extract(key).mapped());
  if (wait.due) lines_[kind].due.erase({*wait.due, key});
  (wait.draft != nullptr ? wait.draft->wait : step.guests_wait) = 0;
  --step.waits;
  return wait;
}

// A rank's call may show that calls which share a draft are from before and after a rollback.
void PhaseSteps::rehome(const JobPass& changed) {
  const std::int64_t first = std::min(changed.first_repeated, changed.opening.since);
  for (auto number = movable_.lower_bound(first - changed.opening.stride);
       number != movable_.end() && *number <= changed.left; ++number) {
    auto& drafts = steps_.at(*number).calls.drafts();
    for (auto draft = drafts.begin(); draft != drafts.end();) {
      rehome(*number, draft->second);
      draft = draft->second.parts.empty() ? drafts.erase(draft) : std::next(draft);
    }
  }
}

void PhaseSteps::rehome(std::int64_t number, Draft& draft) {
  for (auto next = draft.parts.begin(); next != draft.parts.end();) {
    const auto part = next++;
    if (part->pass->same_as != 0) part->pass = passes_.at(part->pass->order);
    if (passes_.home(part->pass, number) == draft.home) continue;
    Step& step = open_step(number);
    Draft& target = step.calls.draft_for(part->pass, passes_, next_id_);
    target.is_late = target.is_late || (draft.is_late && target.parts.empty());
    target.was_written = target.was_written || draft.was_written;
    target.parts.splice(part_of(target, *part->pass), draft.parts, part);
    const bool is_only_copy = draft.is_saved || draft.was_written;
    for (Draft* each : {&draft, &target}) {
      if (each->wait != 0) {
        const Kind kind = line_of(*each);
        end_wait(step, kind, kind == rising ? number : each->wait);
      }
      each->missing.reset();
      each->filed_under.reset();
      if (each->parts.empty()) {
        saved_[each->id].clear();
        continue;
      }
      wait_for(step, number, *each, std::nullopt);
      // No rank sends again what a row has had, even if that row must now be two.
      each->is_saved = each->is_saved || is_only_copy;
    }
    if (is_only_copy) moved_.insert(number);
  }
}

void PhaseSteps::save_moved() {
  for (const std::int64_t number : std::exchange(moved_, {})) {
    for (auto& [home, draft] : steps_.at(number).calls.drafts()) {
      if (draft.is_saved) save(number, draft);
    }
  }
}

void PhaseSteps::start_patience(std::int64_t after, std::int64_t through) {
  if (through <= after) return;
  Line& line = lines_[rising];
  const Time due = now_ + attempt_.settings.patience;
  for (auto it = line.waits.upper_bound(after); it != line.waits.end() && it->first <= through;
       ++it) {
    if (it->second.due) continue;
    it->second.due = due;
    line.due.emplace_hint(line.due.end(), due, it->first);
  }
}

bool PhaseSteps::is_ready(Kind kind) {
  const Line& line = lines_[kind];
  if (!line.due.empty() && now_ >= line.due.begin()->first) return true;
  return kind != of_guests && progress_.is_complete(now_, line.waits.begin()->second);
}

template <class Condition>
std::optional<PhaseSteps::Kind> PhaseSteps::oldest_line(Condition condition) const {
  std::optional<Kind> oldest;
  const auto first_id = [&](Kind kind) { return lines_[kind].waits.begin()->second.id; };
  for (const Kind kind : {rising, revisited, of_guests}) {
    if (!lines_[kind].waits.empty() && (!oldest || first_id(kind) < first_id(*oldest)) &&
        condition(kind))
      oldest = kind;
  }
  return oldest;
}

bool PhaseSteps::write_ready(Time now) {
  now_ = now;
  while (const auto next = oldest_line([&](Kind kind) { return is_ready(kind); })) {
    if (!attempt_.listener.has_room_for_rows()) return false;
    write_first(*next);
  }
  return true;
}

std::optional<Time> PhaseSteps::oldest_opened() const {
  const auto kind = oldest_line([](Kind) { return true; });
  return kind ? std::optional(lines_[*kind].waits.begin()->second.opened) : std::nullopt;
}

void PhaseSteps::write_oldest() {
  if (const auto kind = oldest_line([](Kind) { return true; })) write_first(*kind);
}

void PhaseSteps::write_for_guests() {
  while (!lines_[of_guests].waits.empty()) write_first(of_guests);
}

void PhaseSteps::write_first(Kind kind) {
  const auto first = lines_[kind].waits.begin();
  Step& step = steps_.at(first->second.step);
  const RowWait wait = end_wait(step, kind, first->first);
  if (wait.draft != nullptr) write_draft(step, wait.step, *wait.draft, &wait);
  step.calls.forget_old_drafts();
  if (step.waits > 0) return;
  write_guests(step, wait.step);
  const bool expects_more =
      passes_.loggers().size() < attempt_.roster.size() || attempt_.guests.has_had_any() ||
      std::ranges::any_of(
          step.calls.drafts(), [](const auto& draft) { return draft.second.missing != Ranks(); });
  step.kept = kept_.add({this, wait.step, step.calls.bytes(), expects_more});
}

Combined PhaseSteps::combine(std::span<PassCalls* const> calls, Row& row) {
  const std::vector<const PassCalls*> parts(calls.begin(), calls.end());
  Combined combined = PassCalls::combine(parts, attempt_.roster.all(), attempt_.key_rules);
  for (PassCalls* part : calls) {
    row.time = std::max(row.time, part->time());
    part->record();
  }
  row.attempt = attempt_.number;
  row.source = "log";
  row.phase = name_;
  row.dropped = progress_.with_gap_at(row.step);
  fill_row(row, combined);
  return combined;
}

void PhaseSteps::publish(Row row, const Combined& combined, bool with_timers) {
  if (row.metrics.empty() && row.text.empty() && row.errors.empty()) return;
  add_ranks(row.missing, row.dropped);
  if (row.late && row.guests > 0) row.senders.insert(row.senders.begin(), as_shown(first_guest));
  warnings_.note(now_, row, combined.errors);
  attempt_.listener.publish(now_, std::make_shared<const Row>(std::move(row)),
                            with_timers ? combined.timers : std::vector<SectionTimes>());
}

void PhaseSteps::write_draft(Step& step, std::int64_t number, Draft& draft, const RowWait* wait) {
  StepDrafts::Guests* guests = step.calls.guests_of(draft, passes_, first_step_);
  const bool amends_guests = guests != nullptr && guests->was_written && draft.home->order == 0;
  Row row{.step = number, .late = draft.is_late, .amends = draft.was_written || amends_guests};
  name_pass(row, *draft.file(passes_));
  row.again = draft.filed_under->repeats(number);
  passes_.note_written(draft.home, number);
  std::vector<PassCalls*> calls;
  for (Draft::Part& part : draft.parts) {
    calls.push_back(&part.calls);
    if (part.pass != draft.home) passes_.note_written(part.pass, number);
    if (row.late) add_ranks(row.senders, part.senders.list());
  }
  if (guests != nullptr) {
    Row alone{.step = number};
    combine(std::array{&guests->calls}, alone);
    row.of_guests = std::move(alone.metrics);
    for (const auto& [key, text] : alone.text) row.of_guests.append(key, text);
    calls.push_back(&guests->calls);
    guests->was_written = true;
    guests->has_news = false;
  }
  const Combined combined = combine(calls, row);
  // A guest may score a step days later.
  if (guests != nullptr)
    row.time = std::ranges::max(draft.parts | std::views::transform([](const Draft::Part& part) {
                                  return part.calls.time();
                                }));
  const bool had_ranks = draft.was_written;
  if (wait != nullptr) draft.missing = progress_.missing(*wait);
  row.missing = draft.missing.value_or(Ranks());
  // Ranks that came in time may have been in other passes, and their row may lose to this one.
  if (row.late && draft.filed_under->order > 0) {
    Ranks others = passes_.loggers().list();
    std::erase_if(others, [&](Rank rank) { return draft.has(rank); });
    add_ranks(row.missing, others);
  }
  draft.was_written = had_ranks || !row.metrics.empty() || !row.text.empty() || !row.errors.empty();
  if (std::exchange(draft.is_saved, false)) saved_[draft.id].clear();
  renew_lease(draft);
  // A key with steps of its own is far behind as a matter of course, and loses nothing by it.
  if (row.late && wait != nullptr && wait->reach < 0)
    warnings_.note_late(now_, row, row.senders[0]);
  publish(std::move(row), combined, !had_ranks);
}

void PhaseSteps::write_guests(Step& step, std::int64_t number) {
  for (StepDrafts::Guests& guests : step.calls.guests()) {
    for (auto& [home, draft] : step.calls.drafts() | std::views::reverse) {
      if (guests.has_news && step.calls.guests_of(draft, passes_, first_step_) == &guests)
        write_draft(step, number, draft, nullptr);
    }
    if (!std::exchange(guests.has_news, false)) continue;
    Row row{
        .step = number, .late = guests.is_late, .amends = std::exchange(guests.was_written, true)};
    name_pass(row, *guests.pass);
    const Combined combined = combine(std::array{&guests.calls}, row);
    passes_.note_written(guests.pass, number);
    publish(std::move(row), combined, true);
  }
}

// A worker that does not tell its passes may have rolled back, so its values must not be combined.
void PhaseSteps::write_alone(LoggedArrival arrival) {
  Row row{.step = arrival.call->step, .late = true, .senders = {arrival.sender()}};
  PassCalls alone;
  alone.add(std::move(arrival), 1, attempt_.memory, attempt_.key_rules);
  const Combined combined = combine(std::array{&alone}, row);
  warnings_.note_late(now_, row, row.senders[0]);
  publish(std::move(row), combined, true);
}

void PhaseSteps::forget(std::int64_t step) {
  const auto node = steps_.extract(step);
  if (const auto& kept = node.mapped().kept) kept_.remove(*kept);
  movable_.erase(step);
}

void PhaseSteps::save_calls_of(const RankSet& ranks, std::int64_t& room) {
  // To look at a draft takes time too.
  constexpr std::int64_t cost_of_a_look = 16;
  const Ranks listed = ranks.list();
  for (const Kind kind : {rising, revisited}) {
    for (auto& [key, wait] : lines_[kind].waits) {
      room -= cost_of_a_look;
      if (room < 0) return;
      if (std::ranges::any_of(listed, [&, of = wait.draft](Rank rank) { return of->has(rank); }))
        room -= static_cast<std::int64_t>(save(wait.step, *wait.draft));
    }
  }
}

std::size_t PhaseSteps::save(std::int64_t step, Draft& draft) {
  proto::Writer out;
  out.put<std::int64_t>(step);
  out.put<bool>(draft.is_late);
  out.put<bool>(draft.was_written);
  out.put<PassIndex>(draft.filed_under ? draft.filed_under->order : -1);
  for (Draft::Part& part : draft.parts) {
    out.put<PassIndex>(part.pass->order);
    part.senders.write(out);
    part.calls.write(out, attempt_.key_rules);
    part.calls.record();
  }
  draft.is_saved = true;
  return (saved_[draft.id] = out.view()).size();
}

void PhaseSteps::restore(std::int64_t id, std::string_view saved) {
  if (saved.empty()) return;
  proto::Reader in(saved);
  std::int64_t number = 0;
  Draft draft{.id = id, .is_saved = true};
  try {
    number = in.get<std::int64_t>();
    draft.is_late = in.flag();
    draft.was_written = in.flag();
    if (const auto order = in.get<PassIndex>(); order >= 0) draft.filed_under = passes_.at(order);
    while (!in.done()) {
      Draft::Part& part = draft.parts.emplace_back(
          Draft::Part{passes_.at(in.get<PassIndex>()), RankSet::read(in, attempt_.roster.size())});
      part.calls.read(in, attempt_.roster.all().size(), attempt_.memory);
    }
    if (number < 0 || draft.sender_count() == 0) throw Malformed("it is empty");
  } catch (const Malformed& error) {
    saved_[id].clear();
    return attempt_.listener.note_refusal(now_,
                                          std::string("a step in chief.journal: ") + error.what());
  }
  Step& step = open_step(number);
  draft.home = passes_.home(draft.parts.front().pass, number);
  movable_.insert(number);
  auto& drafts = step.calls.drafts();
  if (const auto other = drafts.find(draft.home->order); other != drafts.end()) {
    // What is known of the passes has changed since the two were saved.
    Draft& both = other->second;
    both.parts.merge(draft.parts, [](const Draft::Part& a, const Draft::Part& b) {
      return a.pass->order < b.pass->order;
    });
    both.was_written = both.was_written || draft.was_written;
    saved_[id].clear();
    save(number, both);
    return;
  }
  Draft& own = drafts.emplace(draft.home->order, std::move(draft)).first->second;
  wait_for(step, number, own, std::nullopt);
}

void PhaseSteps::collect_marks(Marks& marks) {
  passes_.collect_marks(marks);
  for (auto& [id, saved] : std::exchange(saved_, {}))
    marks.saved[{attempt_.number, name_, id}] = std::move(saved);
}

}  // namespace gatherd::core
