#include "core/chief/steps/logged_steps.h"

#include <fmt/format.h>

#include "base/text.h"

namespace gatherd::core {
namespace {

template <class Map, class Key>
typename Map::mapped_type find_or(const Map& map, const Key& key,
                                  typename Map::mapped_type absent) {
  const auto found = map.find(key);
  return found != map.end() ? found->second : absent;
}

}  // namespace

LoggedSteps::LoggedSteps(const AttemptView& attempt, std::vector<LogMarks> inherited)
    : attempt_(attempt),
      inherited_(std::move(inherited)),
      next_batch_(attempt.roster.all().size()) {
  if (!inherited_.empty())
    recorded_ = {inherited_.back().generation + 1, {}, inherited_.back().steps};
}

void LoggedSteps::receive(Time now, Rank from, const proto::Contribution& contribution) {
  const std::uint64_t round = contribution.id.round;
  const std::uint64_t next = next_batch_[static_cast<std::size_t>(from)];
  if (round >= next) {
    proto::LogBatch batch = proto::decode_log_batch(contribution.payload);
    if (batch.follows != next || withheld_acks_.contains(from)) {
      throw Malformed(fmt::format("log batch {} does not follow the last one acked", round));
    }
    check_phase_limit(batch);
    take(now, from, round, std::move(batch));
    attempt_.listener.note_advance(now);
  }
  if (record_lagging_ && round + 1 == next_batch_[static_cast<std::size_t>(from)]) {
    withheld_acks_[from] = round;
  } else {
    owed_acks_.emplace_back(from, round);
  }
}

void LoggedSteps::check_phase_limit(const proto::LogBatch& batch) const {
  // Each rank keeps to the limit itself, but they may all name different phases.
  constexpr std::size_t most_phases = 16 * limits::phases;
  std::set<std::string_view> new_phases;
  for (const proto::LoggedCall& call : batch.calls) {
    if (!phases_.contains(batch.names[call.phase])) new_phases.insert(batch.names[call.phase]);
    if (phases_.size() + new_phases.size() > most_phases) {
      throw Malformed(fmt::format("a job may log in at most {} phases", most_phases));
    }
  }
}

void LoggedSteps::take(Time now, Rank from, std::uint64_t round, proto::LogBatch batch) {
  constexpr std::size_t bookkeeping_per_call = 320;
  next_batch_[static_cast<std::size_t>(from)] = batches_since_update_[from] = round + 1;
  Budget::Lease lease =
      attempt_.memory.take(batch.encoded.size() + (batch.names.size() * sizeof(std::string_view)) +
                           (batch.calls.size() * bookkeeping_per_call));
  const auto held =
      std::make_shared<const HeldBatch>(HeldBatch{std::move(batch), std::move(lease)});

  for (const proto::LoggedCall& call : held->batch.calls) {
    const std::string_view name = held->batch.names[call.phase];
    auto phase = phases_.find(name);
    if (phase == phases_.end()) {
      const std::int64_t inherited_step = find_or(recorded_.steps, name, -1);
      phase =
          phases_.try_emplace(std::string(name), now, attempt_, std::string(name), inherited_step)
              .first;
    }
    const bool recorded = std::ranges::any_of(inherited_, [&](const LogMarks& marks) {
      return marks.covers(from, round, name, call.step);
    });
    phase->second.add(now, from, held, call, recorded);
    if (std::ranges::count(touched_, &phase->second) == 0) touched_.push_back(&phase->second);
  }
}

void LoggedSteps::finish_rank(Time now, Rank rank) {
  for (auto& [name, phase] : phases_) phase.finish_last_step(now, rank);
}

void LoggedSteps::reconsider() {
  touched_.clear();
  for (auto& [name, phase] : phases_) touched_.push_back(&phase);
}

void LoggedSteps::combine(Time now) {
  for (PhaseSteps* phase : touched_) phase->write_ready(now);
  touched_.clear();
}

void LoggedSteps::combine_everything(Time now) {
  reconsider();
  combine(now);
  while (PhaseSteps* phase = phase_with_oldest_step()) phase->write_oldest();
}

void LoggedSteps::acknowledge() {
  // A larger row waits for the next heartbeat: every rank would get it many times a second.
  constexpr std::size_t largest_row = 16 * limits::kib;
  for (const auto& [rank, round] : owed_acks_) {
    attempt_.listener.share_latest_rows(rank, largest_row);
    attempt_.send(rank, proto::Ack{.id = {attempt_.number, proto::log_group, round}});
  }
  owed_acks_.clear();
}

PhaseSteps* LoggedSteps::phase_with_oldest_step() {
  PhaseSteps* oldest = nullptr;
  for (auto& [name, phase] : phases_) {
    const auto opened = phase.oldest_opened();
    if (opened && (oldest == nullptr || opened < oldest->oldest_opened())) oldest = &phase;
  }
  return oldest;
}

proto::StepsByPhase LoggedSteps::last_steps(Rank rank) const {
  proto::StepsByPhase steps = attempt_.roster[rank].last_steps;
  for (const auto& [name, phase] : phases_) {
    if (phase.last_step(rank) >= 0) steps[name] = phase.last_step(rank);
  }
  return steps;
}

void LoggedSteps::collect_marks(RecordUpdate& update) {
  LogMarks marks{.generation = recorded_.generation};
  for (auto& [name, phase] : phases_) {
    if (phase.take_changed()) marks.steps[name] = phase.written_step();
  }
  if (marks.steps.empty()) return;
  marks.batches = std::exchange(batches_since_update_, {});
  update.marks[attempt_.number] = marks;
  if (unconfirmed_.size() >= 64) {
    // The disk is failing or slow. Merging keeps the queue short and only delays a confirmation.
    unconfirmed_.back().first = update.ticket;
    unconfirmed_.back().second.raise_to(marks);
  } else {
    unconfirmed_.emplace_back(update.ticket, std::move(marks));
  }
}

void LoggedSteps::set_record_lagging(bool lagging) {
  record_lagging_ = lagging;
  if (lagging) return;
  for (const auto& [rank, round] : std::exchange(withheld_acks_, {}))
    owed_acks_.emplace_back(rank, round);
}

void LoggedSteps::confirm(Ticket ticket) {
  for (; !unconfirmed_.empty() && unconfirmed_.front().first <= ticket; unconfirmed_.pop_front()) {
    recorded_.raise_to(unconfirmed_.front().second);
  }
}

proto::Pong LoggedSteps::pong_for(Rank rank) const {
  proto::Pong pong{.recorded_batches = find_or(recorded_.batches, rank, 0)};
  for (const auto& [name, phase] : phases_) {
    const auto step = recorded_.steps.find(name);
    if (phase.last_step(rank) >= 0 && step != recorded_.steps.end() &&
        pong.recorded_steps.size() < limits::phases) {
      pong.recorded_steps.insert(*step);
    }
  }
  return pong;
}

}  // namespace gatherd::core
