#include "core/chief/shared/log_stream.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/malformed.h"
#include "proto/wire_limits.h"

namespace gatherd::core {

void Track::record(CallSet::Span span) {
  recorded_.add(span);
  if (!std::exchange(is_changed_, true)) changed_.push_back(shared_from_this());
}

void Track::collect_marks(Changed& changed, RecordUpdate& update, Ticket on_disk) {
  std::vector<std::pair<Rank, Track*>> by_rank;
  by_rank.reserve(changed.size());
  for (const auto& track : changed) by_rank.emplace_back(track->rank_, track.get());
  std::ranges::sort(by_rank);
  auto& all = update.marks.calls;
  auto sets = all.end();
  for (const auto& [rank, track] : by_rank) {
    if (sets == all.end() || sets->first != track->name_)
      sets = all.try_emplace(track->name_).first;
    sets->second.set(rank, track->recorded_);
    track->is_changed_ = false;
    track->settle(on_disk);
    track->newest_ = {update.ticket, track->recorded_.first_absent()};
    if (track->oldest_.ticket <= on_disk) track->oldest_ = track->newest_;
  }
  changed.clear();
}

void Track::settle(Ticket on_disk) {
  for (const Marked& marked : {oldest_, newest_}) {
    if (marked.ticket <= on_disk) safe_ = std::max(safe_, marked.position);
  }
}

std::uint64_t Track::safe_rounds(Ticket on_disk, std::uint64_t taken_rounds) {
  settle(on_disk);
  return safe_ >= taken_ ? taken_rounds : safe_ >> index_bits;
}

void LogStream::take(std::uint64_t round, std::uint64_t follows) {
  const bool is_trusted = trusts_first_batch_ && next_round_ == 0;
  if ((follows != next_round_ && !is_trusted) || round >= UINT32_MAX)
    throw Malformed(fmt::format("log batch {} does not follow the last one acked", round));
  next_round_ = round + 1;
}

std::shared_ptr<Track> LogStream::track(std::string_view phase) {
  if (const auto known = tracks_.find(phase); known != tracks_.end()) return known->second;
  if (tracks_.size() == limits::phases_per_attempt) return nullptr;
  const SendersInPhase name(name_.attempt, name_.guest, phase);
  const CallSet* marks = inherited_.calls_of(name, name_.rank);
  return tracks_[std::string(phase)] = std::make_shared<Track>(
             name, name_.rank, marks != nullptr ? *marks : CallSet(), changed_);
}

std::vector<proto::Pong> LogStream::pongs(Ticket on_disk) {
  constexpr std::size_t most_pongs = 4;
  std::multimap<std::uint64_t, std::string_view, std::greater<>> phases;
  for (const auto& [phase, track] : tracks_) {
    if (phases.size() < limits::phases)
      phases.emplace(track->safe_rounds(on_disk, next_round_), phase);
  }
  std::vector<proto::Pong> pongs(1);
  for (const auto& [rounds, phase] : phases) {
    if (rounds < pongs.back().recorded_batches && pongs.size() < most_pongs)
      pongs.push_back(pongs.back());
    pongs.back().recorded_batches = rounds;
    pongs.back().recorded_steps.emplace(phase, INT64_MAX);
  }
  return pongs;
}

void LogStream::forget(Marks& marks) const {
  for (const auto& [phase, track] : tracks_)
    marks.calls[{name_.attempt, name_.guest, phase}].set(name_.rank, {});
}

}  // namespace gatherd::core
