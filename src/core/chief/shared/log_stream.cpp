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

void Track::collect_marks(RecordUpdate& update, Ticket on_disk) {
  is_changed_ = false;
  update.marks.calls.emplace(name_, recorded_);
  settle(on_disk);
  newest_ = {update.ticket, recorded_.first_absent()};
  if (oldest_.ticket <= on_disk) oldest_ = newest_;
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
  const std::pair name(name_, std::string(phase));
  const auto marks = inherited_.calls.find(name);
  return tracks_[name.second] = std::make_shared<Track>(
             name, marks != inherited_.calls.end() ? marks->second : CallSet(), changed_);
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
  for (const auto& [phase, track] : tracks_) marks.calls[{name_, phase}] = {};
}

}  // namespace gatherd::core
