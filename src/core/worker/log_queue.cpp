#include "core/worker/log_queue.h"

#include <algorithm>

#include "base/storage.h"
#include "core/name_index.h"
#include "proto/log_batch.h"
#include "proto/wire_limits.h"

namespace gatherd::core {
namespace {

constexpr std::size_t full_batch_bytes = 512 * limits::kib;

}  // namespace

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
    rates_.reset();
  }
  return dropped;
}

void LogQueue::note_gaps_of(std::string_view calls) {
  for (proto::Reader in(calls); !in.done();) {
    const CapturedCall call = read_captured_call(in);
    gaps_.add(call.phase, {call.step, call.step});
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

void LogQueue::write_gaps(Batch& batch, NameIndex& names) {
  const StepRanges gaps = std::exchange(gaps_, {});
  if (!tells_gaps_) return;
  for (const auto& [phase, range] : gaps) {
    proto::begin_logged_call(
        numbered_,
        {.phase = names.intern(phase), .step = range.first, .dropped_through = range.last});
  }
  batch.steps.add(gaps);
}

// Keys that are in different passes go as separate calls.
void LogQueue::write_call(const CapturedCall& call, NameIndex& names) {
  proto::LoggedCall head{names.intern(call.phase), call.step, call.time, call.commit};
  std::optional<std::size_t> values_start;
  const auto begin = [&] {
    if (values_start) proto::end_logged_call(numbered_, *values_start);
    values_start = proto::begin_logged_call(numbered_, head);
  };
  if (tells_passes_) passes_.begin_call(call.phase, call.step);
  for (proto::Reader pairs(call.values); !pairs.done();) {
    const std::string_view name = pairs.trusted_text();
    const proto::Pass pass = tells_passes_ ? passes_.note(name) : proto::Pass{};
    if (std::exchange(head.pass, pass) != pass || !values_start) begin();
    numbered_.put<std::uint32_t>(names.intern(name));
    rates_.copy_timed(numbered_, proto::skip_partial(pairs), call.phase, name, call.step,
                      call.when);
  }
  if (!values_start) begin();
  proto::end_logged_call(numbered_, values_start.value_or(0));
  if (tells_passes_) passes_.end_call(call.commit);
}

LogQueue::Batch LogQueue::make_batch() {
  Batch batch{.round = next_round_++, .first_call = delivered_through()};
  NameIndex names;
  numbered_.clear();
  write_gaps(batch, names);
  std::size_t captured_bytes = 0;
  while (!unsent_.empty() && captured_bytes < full_batch_bytes) {
    Unsent& oldest = unsent_.front();
    proto::Reader in(oldest.calls.view());
    const CapturedCall call = read_captured_call(in);
    write_call(call, names);
    batch.steps.add(call.phase, {call.step, call.step});
    ++batch.count;

    const std::size_t size = oldest.calls.size() - in.rest().size();
    captured_bytes += size;
    unsent_bytes_ -= size;
    oldest = {oldest.calls.share(in.rest()), oldest.first_call + 1, oldest.count - 1};
    if (oldest.count == 0) unsent_.pop_front();
  }
  proto::Writer table;
  proto::write_log_names(table, names.names());
  frame(batch, table.view(), numbered_.view());
  batch_bytes_ += batch.bytes();
  if (numbered_.capacity() > 4 * full_batch_bytes) numbered_ = {};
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
  if (next_ == batches_.size() || batches_[next_].round != round) return false;
  batches_[next_++].ever_acknowledged = true;
  follows_ = round + 1;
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
  if (next_ < batches_.size()) return batches_[next_].first_call;
  return unsent_.empty() ? pushed_ : unsent_.front().first_call;
}

std::uint64_t LogQueue::never_acknowledged() const {
  std::uint64_t count = 0;
  for (const Unsent& unsent : unsent_) count += unsent.count;
  for (const Batch& batch : batches_) count += batch.ever_acknowledged ? 0 : batch.count;
  return count;
}

}  // namespace gatherd::core
