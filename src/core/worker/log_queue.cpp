#include "core/worker/log_queue.h"

#include <algorithm>

#include "base/storage.h"
#include "proto/log_batch.h"
#include "proto/wire_limits.h"

namespace gatherd::core {

bool LogQueue::Batch::is_within(const proto::Pong& marks) const {
  return round < marks.recorded_batches && std::ranges::all_of(
                                               steps,
                                               [&](const auto& entry) {
                                                 const auto recorded =
                                                     marks.recorded_steps.find(entry.first);
                                                 return recorded != marks.recorded_steps.end() &&
                                                        recorded->second >= entry.second.last;
                                               });
}

std::uint64_t LogQueue::push(std::string_view calls, std::uint64_t count) {
  const bool was_idle = !has_outgoing();
  unsent_bytes_ += calls.size();
  unsent_.push_back({Bytes(nullptr, calls), std::exchange(pushed_, pushed_ + count), count});
  // Only calls that must wait for the batch in flight are copied as they are.
  try {
    if (was_idle) batches_.push_back(make_batch());
    if (!unsent_.empty()) unsent_.back().calls = copy_of(unsent_.back().calls.view());
  } catch (const std::bad_alloc&) {
    if (!unsent_.empty()) {
      unsent_bytes_ -= unsent_.back().calls.size();
      unsent_.pop_back();
    }
    return count;
  }
  while (bytes() > max_bytes_ && next_ > 0) forget_oldest();
  std::uint64_t dropped = 0;
  for (; may_drop_ && bytes() > max_bytes_ && unsent_.size() > 1; unsent_.pop_front()) {
    dropped += unsent_.front().count;
    unsent_bytes_ -= unsent_.front().calls.size();
    note_gaps_of(unsent_.front().calls.view());
    encoder_.note_dropped_calls();
  }
  return dropped;
}

void LogQueue::note_gaps_of(std::string_view calls) {
  for (proto::Reader in(calls); !in.done();) {
    const CapturedCall call = read_captured_call(in);
    gaps_.add(call.phase, {call.step, call.step});
    encoder_.skip(call);
  }
}

void LogQueue::forget_oldest() {
  const Batch& oldest = batches_.front();
  forgotten_.round = oldest.round;
  forgotten_.count += oldest.count;
  forgotten_.steps.add(oldest.steps);
  batch_bytes_ -= oldest.bytes();
  batches_.pop_front();
  --next_;
}

void LogQueue::offer_state() {
  if (witness_ == nullptr || !witness_->wants_state(first_unsent())) return;
  witness_->note_state(first_unsent(), state_record(encoder_, first_unsent(), next_round_).view());
}

LogQueue::Batch LogQueue::make_batch() {
  StepRanges gaps = std::exchange(gaps_, {});
  Batch batch{.round = next_round_++, .first_call = first_unsent(), .steps = gaps};
  encoder_.begin(gaps);
  std::size_t captured_bytes = 0;
  while (!unsent_.empty() && captured_bytes < BatchEncoder::full_batch_bytes) {
    Unsent& oldest = unsent_.front();
    proto::Reader in(oldest.calls.view());
    const CapturedCall call = read_captured_call(in);
    encoder_.add(call);
    batch.steps.add(call.phase, {call.step, call.step});
    ++batch.count;

    const std::size_t size = oldest.calls.size() - in.rest().size();
    captured_bytes += size;
    unsent_bytes_ -= size;
    oldest = {oldest.calls.share(in.rest()), oldest.first_call + 1, oldest.count - 1};
    if (oldest.count == 0) unsent_.pop_front();
  }
  const auto [names, calls] = encoder_.finish();
  frame(batch, names, calls);
  if (witness_ != nullptr) {
    witness_->note_mark(
        mark_record({batch.round, batch.first_call, batch.count, std::move(gaps)}).view());
  }
  batch_bytes_ += batch.bytes();
  return batch;
}

void LogQueue::frame(Batch& batch, std::string_view names, std::string_view calls) const {
  batch.body_bytes = names.size() + calls.size();
  batch.framed_for = {attempt_, follows_};
  batch.frame =
      proto::encode_log_frame({attempt_, proto::log_group, batch.round}, follows_, names, calls);
}

Bytes LogQueue::outgoing() {
  if (next_ == batches_.size()) batches_.push_back(make_batch());
  Batch& batch = batches_[next_];
  if (batch.framed_for != std::pair(attempt_, follows_))
    frame(batch, batch.frame.view().substr(batch.frame.size() - batch.body_bytes), {});
  return batch.frame;
}

bool LogQueue::acknowledge(std::uint64_t round) {
  if (!is_in_flight(round)) return false;
  batches_[next_++].ever_acknowledged = true;
  follows_ = round + 1;
  if (next_ == batches_.size()) offer_state();
  return true;
}

void LogQueue::release_recorded(const proto::Pong& marks) {
  if (forgotten_.is_within(marks)) forgotten_ = {};
  const auto acknowledged = batches_.begin() + static_cast<std::ptrdiff_t>(next_);
  const auto kept = std::remove_if(batches_.begin(), acknowledged, [&](const Batch& batch) {
    if (!batch.is_within(marks)) return false;
    batch_bytes_ -= batch.bytes();
    return true;
  });
  next_ = static_cast<std::size_t>(kept - batches_.begin());
  batches_.erase(kept, acknowledged);
}

std::uint64_t LogQueue::rewind() {
  next_ = 0;
  follows_ = 0;
  gaps_.add(forgotten_.steps);
  return std::exchange(forgotten_, {}).count;
}

std::uint64_t LogQueue::delivered_through() const {
  return next_ < batches_.size() ? batches_[next_].first_call : first_unsent();
}

std::uint64_t LogQueue::never_acknowledged() const {
  std::uint64_t count = 0;
  for (const Unsent& unsent : unsent_) count += unsent.count;
  for (const Batch& batch : batches_) count += batch.ever_acknowledged ? 0 : batch.count;
  return count;
}

}  // namespace gatherd::core
