#include "core/chief/steps/pass_calls.h"

#include <algorithm>

#include "core/reduce/folded_calls.h"
#include "core/reduce/plain_numbers.h"

namespace gatherd::core {

void PassCalls::add(LoggedArrival arrival, std::size_t newcomers, Budget& memory, KeyRules& rules) {
  const proto::LoggedCall& call = *arrival.call;
  time_ = std::max(time_, call.time);
  fewest_calls_ += newcomers;
  for (const Caller& caller : arrival.callers)
    unrecorded_.push_back({caller.track, caller.positions});
  const bool is_relayed = arrival.batch == nullptr;
  if (!is_relayed) {
    waiting_.push_back({arrival.sender(), std::move(arrival.batch), &call});
    waiting_bytes_ += bytes_per_call + call.values.size();
    if (!tally_ && !needs_tally(memory)) return;
  }
  if (!tally_) tally_ = std::make_unique<Tally>();
  add_waiting_to(*tally_, rules);
  waiting_.clear();
  waiting_bytes_ = 0;
  if (is_relayed && call.values.empty()) {
    for (const Caller& caller : arrival.callers) tally_->end_call(caller.rank);
  }
  if (is_relayed && FoldedBatches::has_tally(call))
    tally_->merge(call.values, [&](Rank batch) { return arrival.relayed_senders[batch]; });
  if (is_due_for_compaction(memory)) compact(rules);
  lease_ = memory.take(bytes());
}

bool PassCalls::needs_tally(const Budget& memory) const {
  const std::size_t calls = waiting_.size();
  if (calls >= 64 || (calls >= 8 && waiting_bytes_ >= limits::mib)) return true;
  // For smaller steps it pays only if memory is half full, or full and a sender repeats itself.
  if (calls >= 32 && waiting_bytes_ >= 4 * bytes_per_call * calls)
    return !memory.has_room_for(memory.used());
  return !memory.has_room_for(0) &&
         std::ranges::count(waiting_, waiting_.back().sender, &Waiting::sender) > 1;
}

void PassCalls::add_waiting_to(Tally& tally, KeyRules& rules) const {
  for (const auto& [sender, held, call] : waiting_)
    tally.add_call(sender, held->batch, *call, rules);
}

void PassCalls::add_to(Tally& tally, KeyRules& rules) const {
  if (tally_) tally.merge(*tally_);
  add_waiting_to(tally, rules);
}

bool PassCalls::is_due_for_compaction(const Budget& memory) const {
  const std::size_t calls = tally_->call_count();
  return calls >= 64 + (8 * fewest_calls_) ||
         (!memory.has_room_for(0) && calls > 2 * fewest_calls_);
}

void PassCalls::compact(KeyRules& rules) {
  tally_->compact(rules);
  fewest_calls_ = tally_->call_count();
  std::ranges::sort(unrecorded_, {}, [](const Unrecorded& each) {
    return std::pair(each.track.get(), each.calls.begin);
  });
  for (Unrecorded& next : std::exchange(unrecorded_, {})) {
    Unrecorded* last = unrecorded_.empty() ? nullptr : &unrecorded_.back();
    if (last != nullptr && last->track == next.track && last->calls.end == next.calls.begin) {
      last->calls.end = next.calls.end;
    } else {
      unrecorded_.push_back(std::move(next));
    }
  }
}

void PassCalls::record() {
  for (const auto& [track, calls] : std::exchange(unrecorded_, {})) track->record(calls);
}

Combined PassCalls::combine(std::span<const PassCalls* const> parts, const Ranks& members,
                            KeyRules& rules) {
  if (parts.size() == 1 && parts[0]->tally_) return parts[0]->tally_->finish(members, rules);
  if (parts.size() == 1) {
    std::vector<SendersCall> calls;
    calls.reserve(parts[0]->waiting_.size());
    for (const auto& [sender, held, call] : parts[0]->waiting_)
      calls.push_back({sender, &held->batch, call});
    if (auto combined = combine_plain(std::move(calls), rules)) return std::move(*combined);
  }
  Tally all;
  for (const PassCalls* part : parts) part->add_to(all, rules);
  return all.finish(members, rules);
}

void PassCalls::write(proto::Writer& out, KeyRules& rules) const {
  Tally all;
  add_to(all, rules);
  proto::Writer encoded;
  all.encode(encoded);
  out.put<double>(time_);
  out.blob(encoded.view());
}

void PassCalls::read(proto::Reader& in, std::size_t world_size, Budget& memory) {
  time_ = in.get<double>();
  const std::string_view encoded = in.blob();
  Tally::check(encoded, world_size);
  tally_ = std::make_unique<Tally>();
  tally_->merge(encoded);
  lease_ = memory.take(bytes());
}

std::size_t PassCalls::bytes() const {
  if (!tally_) return waiting_bytes_;
  return tally_->bytes() + (unrecorded_.capacity() * sizeof(Unrecorded)) +
         (waiting_.capacity() * sizeof(Waiting));
}

}  // namespace gatherd::core
