#include "core/chief/steps/logged_steps.h"

#include <fmt/format.h>

#include "core/chief/steps/fold_arrival.h"

namespace gatherd::core {

LoggedSteps::LoggedSteps(const AttemptView& attempt, const Marks& inherited)
    : attempt_(attempt),
      inherited_(inherited),
      kept_(std::max(attempt.settings.max_log_bytes, attempt.memory.limit())) {}

void LoggedSteps::restore(Time now) {
  for (const auto& [name, saved] : inherited_.saved) {
    if (std::get<0>(name) == attempt_.number) phase_named(now, std::get<1>(name));
  }
}

void LoggedSteps::receive(Time now, Rank from, LogStream& stream,
                          const proto::Contribution& contribution) {
  const std::uint64_t round = contribution.id.round;
  if (round >= stream.next_round()) {
    proto::LogBatch batch = proto::decode_log_batch(contribution.payload);
    if (withheld_acks_.contains(from))
      throw Malformed(fmt::format("log batch {} does not follow the last one acked", round));
    stream.take(round, batch.follows);
    take(now, from, stream, round, std::move(batch));
    if (!is_guest(from)) attempt_.listener.note_advance(now);
  }
  owe_ack(from, stream, round);
}

void LoggedSteps::owe_ack(Rank from, const LogStream& stream, std::uint64_t round) {
  if (record_lagging_ && round + 1 == stream.next_round()) {
    withheld_acks_[from] = round;
  } else {
    owed_acks_.emplace_back(from, round);
  }
}

bool LoggedSteps::receive(Time now, const Peer& relay, const Ranks& senders,
                          std::span<LogStream> streams, const FoldedBatches& folded) {
  const auto may_be_folded = [&](Rank rank) {
    return !withheld_acks_.contains(rank) && attempt_.roster[rank].tells_passes;
  };
  if (!std::ranges::all_of(senders, may_be_folded)) return false;
  FoldArrival arrival(folded, senders, streams);
  if (!arrival.is_all_new(attempt_.number,
                          [&](std::string_view name) { return phase_named(now, name); }))
    return false;
  for (PhaseSteps* phase : arrival.take(now)) touch(phase);
  for (PhaseSteps* each : touched_) each->save_moved();
  attempt_.listener.note_advance(now);
  if (!record_lagging_) {
    owed_to_relays_.push_back({relay, folded.id, senders});
    return true;
  }
  for (std::size_t i = 0; i < senders.size(); ++i)
    withheld_acks_[senders[i]] = folded.batches[i].round;
  return true;
}

void LoggedSteps::touch(PhaseSteps* phase) {
  if (std::ranges::count(touched_, phase) == 0) touched_.push_back(phase);
}

void LoggedSteps::take_spooled(Time now, Rank from, LogStream& stream, std::uint64_t round,
                               Bytes payload) {
  proto::LogBatch batch = proto::decode_log_batch(std::move(payload));
  stream.take(round, stream.next_round());
  take(now, from, stream, round, std::move(batch));
}

PhaseSteps* LoggedSteps::phase_named(Time now, std::string_view name) {
  if (const auto known = phases_.find(name); known != phases_.end()) return &known->second;
  // Each rank keeps to its own limit, but they may all name different phases.
  if (phases_.size() == limits::phases_per_attempt) return nullptr;
  const std::string text(name);
  return &phases_.try_emplace(text, now, attempt_, kept_, text, inherited_).first->second;
}

void LoggedSteps::take(Time now, Rank from, LogStream& stream, std::uint64_t round,
                       proto::LogBatch batch) {
  constexpr std::size_t bytes_per_batch = 384;
  Budget::Lease lease = attempt_.memory.take(bytes_per_batch + batch.encoded.size() +
                                             (batch.names.capacity() * sizeof(std::string_view)) +
                                             (batch.calls.size() * bytes_per_call));
  const auto held =
      std::make_shared<const HeldBatch>(HeldBatch{std::move(batch), std::move(lease)});

  std::uint64_t position = round << index_bits;
  std::uint64_t refused = 0;
  std::optional<std::uint32_t> name;
  PhaseSteps* phase = nullptr;
  Caller caller{from};
  std::shared_ptr<Track>& track = caller.track;
  for (const proto::LoggedCall& call : held->batch.calls) {
    if (std::exchange(name, call.phase) != call.phase) {
      track = stream.track(held->batch.names[call.phase]);
      phase = track ? phase_named(now, held->batch.names[call.phase]) : nullptr;
      if (phase != nullptr) touch(phase);
    }
    if (phase != nullptr) {
      caller.positions = track->take(position);
      phase->add(now, {{&caller, 1}, held, &call}, track->is_recorded(position));
    } else {
      ++refused;
      if (track) track->record(track->take(position));
    }
    ++position;
  }
  for (PhaseSteps* each : touched_) each->save_moved();
  if (refused == 0) return;
  attempt_.listener.note_dropped_calls(
      now, from, refused,
      fmt::format("an attempt may log in at most {} phases", limits::phases_per_attempt));
}

void LoggedSteps::finish_rank(Time now, Rank rank) {
  for (auto& [name, phase] : phases_) phase.finish_last_step(now, rank);
}

void LoggedSteps::finish_guests() {
  for (auto& [name, phase] : phases_) phase.write_for_guests();
}

void LoggedSteps::reconsider() {
  touched_.clear();
  for (auto& [name, phase] : phases_) touched_.push_back(&phase);
}

void LoggedSteps::combine(Time now) {
  std::erase_if(touched_, [&](PhaseSteps* phase) { return phase->write_ready(now); });
  has_backlog_ = !touched_.empty();
  if (has_backlog_ || departed_.size() == 0) return;
  const RankSet departed = std::exchange(departed_, {});
  // What is saved is copied several times on its way to the disk, and must not break the limit.
  const auto at_once = static_cast<std::int64_t>(attempt_.settings.max_log_bytes / 128);
  std::int64_t room = std::min(room_to_save_, std::max<std::int64_t>(at_once, 64 * limits::kib));
  room_to_save_ -= room;
  for (auto& [name, phase] : phases_) phase.save_calls_of(departed, room);
  room_to_save_ += room;
}

bool LoggedSteps::combine_what_fits(Time now) {
  reconsider();
  combine(now);
  while (PhaseSteps* phase = phase_with_oldest_step()) {
    if (!attempt_.listener.has_room_for_rows()) return false;
    phase->write_oldest();
  }
  return true;
}

void LoggedSteps::combine_everything(Time now) {
  combine_what_fits(now);
  while (PhaseSteps* phase = phase_with_oldest_step()) phase->write_oldest();
  has_backlog_ = false;
}

void LoggedSteps::forget_written(bool all) {
  // A kept call holds on to its whole batch, which only the budget knows of.
  const std::uint64_t half = attempt_.memory.limit() / 2;
  while (const auto* step = kept_.excess(all || attempt_.memory.used() > half))
    step->phase->forget(step->step);
}

void LoggedSteps::acknowledge() {
  // A larger row waits for the next heartbeat: every rank would get it many times a second.
  constexpr std::size_t largest_row = 16 * limits::kib;
  for (const auto& [relay, fold, senders] : owed_to_relays_) {
    attempt_.listener.share_latest_rows(relay, senders, largest_row);
    attempt_.out.send(relay, proto::Ack{.id = fold});
  }
  owed_to_relays_.clear();
  if (owed_acks_.empty()) return;
  std::optional<std::uint64_t> encoded_round;
  Bytes ack;
  for (const auto& [rank, round] : owed_acks_) {
    attempt_.listener.share_latest_rows(rank, largest_row);
    if (std::exchange(encoded_round, round) != round)
      ack = proto::encode(proto::Ack{.id = {attempt_.number, proto::log_group, round}});
    attempt_.send(rank, ack);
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

void LoggedSteps::update_last_steps(Rank rank, proto::StepsByPhase& steps) const {
  for (const auto& [name, phase] : phases_) {
    if (phase.last_step(rank) >= 0) steps[name] = phase.last_step(rank);
  }
}

void LoggedSteps::collect_marks(Marks& marks) {
  for (auto& [name, phase] : phases_) phase.collect_marks(marks);
}

void LoggedSteps::set_record_lagging(bool lagging) {
  record_lagging_ = lagging;
  if (lagging || withheld_acks_.empty()) return;
  for (const auto& [rank, round] : std::exchange(withheld_acks_, {}))
    owed_acks_.emplace_back(rank, round);
}

}  // namespace gatherd::core
