#include "core/chief/steps/phase_steps.h"

#include <algorithm>

#include "core/chief/shared/fill_row.h"

namespace gatherd::core {
namespace {

constexpr std::size_t most_stretches = 256;
/// Long enough for the values of many guests to share a row.
constexpr Duration guests_linger = std::chrono::seconds(1);

void add_ranks(Ranks& ranks, const Ranks& more) {
  std::ranges::copy_if(more, std::back_inserter(ranks), std::not_fn(is_guest));
  std::ranges::sort(ranks);
  ranks.erase(std::ranges::unique(ranks).begin(), ranks.end());
}

}  // namespace

PhaseSteps::PhaseSteps(Time now, const AttemptView& attempt, KeptSteps& kept, std::string name,
                       StepSet written)
    : attempt_(attempt),
      kept_(kept),
      name_(std::move(name)),
      progress_(now, attempt, name_),
      written_(std::move(written)),
      now_(now),
      warnings_(attempt) {}

void PhaseSteps::add(Time now, LoggedArrival arrival, bool recorded) {
  now_ = now;
  const proto::LoggedCall& call = *arrival.call;
  const Rank sender = arrival.sender;
  const bool is_rank = !is_guest(sender);
  const std::int64_t finished = is_rank ? progress_[sender].finished : -1;
  if (call.dropped_through >= 0) {
    if (!recorded) progress_.note_gap(sender, call.step, call.dropped_through);
    return arrival.track->record(arrival.places);
  }
  if (is_rank) note_rewind(call);
  if (recorded || (call.values.empty() && (!is_rank || call.step <= finished))) {
    arrival.track->record(arrival.places);
  } else if (is_rank && call.step <= finished && !attempt_.roster[sender].tells_passes) {
    write_alone(std::move(arrival));
  } else {
    Step& step = open_step(call.step);
    RowWait& wait = wait_for(step, arrival);
    if (is_rank) wait.came[static_cast<std::size_t>(sender)] = true;
    step.calls.add(std::move(arrival), wait.id, attempt_.memory, attempt_.key_rules);
  }
  if (!is_rank) return;
  progress_.note(sender, call);
  start_patience(finished, progress_[sender].finished);
}

void PhaseSteps::finish_last_step(Time now, Rank rank) {
  now_ = now;
  const std::int64_t finished = progress_[rank].finished;
  progress_.note_close(rank);
  start_patience(finished, progress_[rank].finished);
}

std::int64_t PhaseSteps::last_step(Rank rank) const {
  const RankProgress::Place& place = progress_[rank];
  return place.pass > 0 ? place.step : place.highest;
}

std::uint32_t PhaseSteps::depth_at(std::int64_t step) const {
  std::uint32_t depth = 0;
  for (const Rewind& rewind : rewinds_) {
    if (rewind.first <= step && step <= rewind.last) depth = std::max(depth, rewind.pass);
  }
  return depth;
}

void PhaseSteps::note_rewind(const proto::LoggedCall& call) {
  const auto [pass, until, through] = call.pass;
  if (until >= 0) deepen({call.step, until, pass});
  // A stray step is rewound too, but not all the way up to it: a rank may yet come that far.
  for (auto step = steps_.upper_bound(until);
       through > until && step != steps_.end() && step->first <= through; ++step)
    deepen({step->first, step->first, pass});
}

void PhaseSteps::deepen(const Rewind& rewind) {
  constexpr std::size_t most_rewinds = 64;
  const auto covers = [](const Rewind& a, const Rewind& b) {
    return a.first <= b.first && a.last >= b.last && a.pass >= b.pass;
  };
  if (std::ranges::any_of(rewinds_, [&](const Rewind& known) { return covers(known, rewind); }))
    return;
  for (auto it = steps_.lower_bound(rewind.first); it != steps_.end() && it->first <= rewind.last;
       ++it) {
    if (depth_at(it->first) >= rewind.pass ||
        !it->second.calls.separate(rewind.pass, waits_begun_ + 1))
      continue;
    begin_wait(open_step(it->first), revisited,
               {.id = ++waits_begun_,
                .step = it->first,
                .pass = rewind.pass,
                .reach = rewind.last,
                .came = std::vector<bool>(attempt_.roster.all().size())});
  }
  std::erase_if(rewinds_, [&](const Rewind& known) { return covers(rewind, known); });
  rewinds_.push_back(rewind);
  if (rewinds_.size() > most_rewinds) rewinds_.pop_front();
}

void PhaseSteps::renew_lease(Step& step) {
  // The nodes of maps and sets, and what the allocator adds to each.
  constexpr std::size_t bytes_per_step = 320;
  constexpr std::size_t bytes_per_wait = 256;
  constexpr std::size_t bytes_per_list = 96;
  std::size_t bytes =
      bytes_per_step + (step.waits.size() * (bytes_per_wait + (attempt_.roster.all().size() / 8)));
  for (const auto& [lane, ranks] : step.missing_by_lane)
    bytes += bytes_per_list + (ranks.size() * sizeof(Rank));
  step.lease = attempt_.memory.take(bytes);
}

PhaseSteps::Step& PhaseSteps::open_step(std::int64_t number) {
  const std::size_t known = steps_.size();
  Step& step = steps_.try_emplace(steps_.end(), number)->second;
  if (steps_.size() > known && written_.contains(number))
    step.late_lanes = rewritten_.contains(number) ? highest_lane_ + 1 : 1;
  if (const auto kept = std::exchange(step.kept, {})) kept_.remove(*kept);
  return step;
}

RowWait& PhaseSteps::wait_for(Step& step, const LoggedArrival& arrival) {
  const proto::LoggedCall& call = *arrival.call;
  const std::uint32_t depth = depth_at(call.step);
  const bool is_rank = !is_guest(arrival.sender);
  std::uint64_t id = 0;
  for (const auto& [kind, key] : step.waits) {
    RowWait& wait = lines_[kind].waits.at(key);
    if (std::min(wait.pass, depth) != std::min(call.pass.number, depth)) continue;
    if (kind != of_guests || !is_rank) return wait;
    // From now on the guests' values wait for the ranks.
    id = end_wait(step, kind, key).id;
    break;
  }
  RowWait wait{.id = id != 0 ? id : ++waits_begun_, .step = call.step, .pass = call.pass.number};
  if (!is_rank) return begin_wait(step, of_guests, std::move(wait));
  wait.came.resize(attempt_.roster.all().size());
  const RankProgress::Place& own = progress_[arrival.sender];
  if (call.step <= own.finished || call.pass.until >= 0) wait.reach = own.highest;
  const bool is_new = wait.reach < 0 && !step.has_row_of_ranks && step.late_lanes == 0 &&
                      !lines_[rising].waits.contains(call.step);
  return begin_wait(step, is_new ? rising : revisited, std::move(wait));
}

RowWait& PhaseSteps::begin_wait(Step& step, Kind kind, RowWait wait) {
  Line& line = lines_[kind];
  const std::int64_t key = kind == rising ? wait.step : static_cast<std::int64_t>(wait.id);
  const Duration patience = attempt_.settings.patience;
  wait.opened = now_;
  if (kind != rising) {
    const Time due = now_ + (kind == of_guests ? std::min(guests_linger, patience) : patience);
    wait.due = due;
    line.due.emplace(due, key);
  }
  step.waits.emplace_back(kind, key);
  renew_lease(step);
  return line.waits.emplace_hint(line.waits.end(), key, std::move(wait))->second;
}

RowWait PhaseSteps::end_wait(Step& step, Kind kind, std::int64_t key) {
  RowWait wait = std::move(lines_[kind].waits.extract(key).mapped());
  if (wait.due) lines_[kind].due.erase({*wait.due, key});
  std::erase(step.waits, std::pair(kind, key));
  return wait;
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
  if (line.waits.empty()) return false;
  if (!line.due.empty() && now_ >= line.due.begin()->first) return true;
  const RowWait& first = line.waits.begin()->second;
  return kind != of_guests &&
         progress_.is_complete(now_, first, std::min(first.pass, depth_at(first.step)));
}

bool PhaseSteps::write_ready(Time now) {
  now_ = now;
  const auto first_id = [&](Kind kind) { return lines_[kind].waits.begin()->second.id; };
  while (true) {
    std::optional<Kind> next;
    for (const Kind kind : {rising, revisited, of_guests}) {
      if (is_ready(kind) && (!next || first_id(kind) < first_id(*next))) next = kind;
    }
    if (!next || !attempt_.listener.has_room_for_rows()) return !next;
    write_first(*next);
  }
}

std::optional<PhaseSteps::Kind> PhaseSteps::oldest_line() const {
  std::optional<Kind> oldest;
  const auto first_id = [&](Kind kind) { return lines_[kind].waits.begin()->second.id; };
  for (const Kind kind : {rising, revisited, of_guests}) {
    if (!lines_[kind].waits.empty() && (!oldest || first_id(kind) < first_id(*oldest)))
      oldest = kind;
  }
  return oldest;
}

std::optional<Time> PhaseSteps::oldest_opened() const {
  const auto kind = oldest_line();
  return kind ? std::optional(lines_[*kind].waits.begin()->second.opened) : std::nullopt;
}

void PhaseSteps::write_oldest() {
  if (const auto kind = oldest_line()) write_first(*kind);
}

void PhaseSteps::write_for_guests() {
  while (!lines_[of_guests].waits.empty()) write_first(of_guests);
}

void PhaseSteps::write_first(Kind kind) {
  const auto first = lines_[kind].waits.begin();
  Step& step = steps_.at(first->second.step);
  const RowWait wait = end_wait(step, kind, first->first);
  const std::uint32_t depth = depth_at(wait.step);
  for (const std::uint32_t lane : step.calls.unwritten_lanes(wait.id, depth))
    write_lane(step, wait, lane);
  renew_lease(step);
  if (!step.waits.empty()) return;
  step.calls.forget_old_passes(depth);
  step.kept = kept_.add({this, wait.step, step.calls.bytes(),
                         !step.missing_by_lane.empty() || attempt_.guests.has_had_any()});
}

void PhaseSteps::write_lane(Step& step, const RowWait& wait, std::uint32_t lane) {
  StepCalls::Lane result =
      step.calls.write(lane, depth_at(wait.step), attempt_.roster.all(), attempt_.key_rules);
  Combined& combined = result.combined;
  if (combined.metrics.empty() && combined.text.empty() && combined.errors.empty()) return;
  Row row = row_of(wait.step, result);
  row.late = lane < step.late_lanes;
  row.dropped = progress_.with_gap_at(wait.step);
  Ranks missing;
  if (auto before = step.missing_by_lane.extract(lane)) missing = std::move(before.mapped());
  if (!wait.came.empty()) {
    row.missing = progress_.missing(wait, lane);
    // Who had finished the step for the last row may have gone back since.
    if (result.had_ranks)
      std::erase_if(row.missing,
                    [&](Rank rank) { return !std::ranges::binary_search(missing, rank); });
  } else if (row.ranks > 0) {
    row.missing = missing;
  }
  if (!row.dropped.empty()) add_ranks(row.missing, row.dropped);
  if (lane > 0 && row.ranks < attempt_.roster.size())
    add_ranks(row.missing, step.calls.left_behind(lane));
  if (!row.missing.empty()) step.missing_by_lane[lane] = row.missing;
  if (step.missing_by_lane.size() > StepCalls::kept_passes)
    step.missing_by_lane.erase(step.missing_by_lane.begin());
  step.has_row_of_ranks = step.has_row_of_ranks || row.ranks > 0;

  written_.insert(wait.step, most_stretches);
  written_changed_ = true;
  if (lane > highest_lane_) rewritten_ = {};
  highest_lane_ = std::max(highest_lane_, lane);
  if (lane > 0 && lane == highest_lane_) rewritten_.insert(wait.step, most_stretches);

  warnings_.note(now_, row, combined.errors);
  // A key with steps of its own is far behind as a matter of course, and loses nothing by it.
  if (row.late && wait.reach < 0 && !wait.came.empty())
    warnings_.note_late(now_, row,
                        static_cast<Rank>(std::ranges::find(wait.came, true) - wait.came.begin()));
  if (result.had_ranks) combined.timers.clear();
  attempt_.listener.publish(now_, std::make_shared<const Row>(std::move(row)), combined.timers);
}

// A worker that does not tell its passes may have rolled back, so its values must not be combined.
void PhaseSteps::write_alone(LoggedArrival arrival) {
  const Rank rank = arrival.sender;
  const std::int64_t step = arrival.call->step;
  StepCalls alone;
  alone.add(std::move(arrival), ++waits_begun_, attempt_.memory, attempt_.key_rules);
  StepCalls::Lane result = alone.write(0, 0, attempt_.roster.all(), attempt_.key_rules);
  Row row = row_of(step, result);
  row.late = true;
  warnings_.note_late(now_, row, rank);
  attempt_.listener.publish(now_, std::make_shared<const Row>(std::move(row)),
                            result.combined.timers);
}

Row PhaseSteps::row_of(std::int64_t step, StepCalls::Lane& lane) const {
  Row row{.time = lane.time,
          .attempt = attempt_.number,
          .source = "log",
          .phase = name_,
          .step = step,
          .amends = lane.amends};
  fill_row(row, lane.combined);
  return row;
}

void PhaseSteps::forget(std::int64_t step) {
  const auto node = steps_.extract(step);
  if (const auto& kept = node.mapped().kept) kept_.remove(*kept);
}

void PhaseSteps::collect_marks(Marks& marks) {
  if (std::exchange(written_changed_, false)) marks.steps[{attempt_.number, name_}] = written_;
}

}  // namespace gatherd::core
