#include "core/worker/log_queue.h"

#include <algorithm>

#include "base/storage.h"
#include "core/name_index.h"
#include "core/worker/captured_call.h"
#include "proto/log_batch.h"
#include "proto/wire_limits.h"

namespace gatherd::core {
namespace {

constexpr std::size_t full_batch_bytes = 512 * limits::kib;

void raise_step(proto::StepsByPhase& steps, std::string_view phase, std::int64_t step) {
  if (const auto known = steps.find(phase); known != steps.end()) {
    known->second = std::max(known->second, step);
  } else {
    steps.emplace(phase, step);
  }
}

}  // namespace

bool LogQueue::Batch::is_within(const proto::Pong& marks) const {
  return round < marks.recorded_batches &&
         std::ranges::all_of(
             last_steps,
             [&](const auto& last) {
               const auto recorded = marks.recorded_steps.find(last.first);
               return recorded != marks.recorded_steps.end() && recorded->second >= last.second;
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
    rates_.reset();
  }
  return dropped;
}

void LogQueue::forget_oldest() {
  const Batch& oldest = batches_.front();
  forgotten_.round = oldest.round;
  forgotten_.count += oldest.count;
  for (const auto& [phase, step] : oldest.last_steps)
    raise_step(forgotten_.last_steps, phase, step);
  batch_bytes_ -= oldest.bytes();
  batches_.pop_front();
  --next_;
}

LogQueue::Batch LogQueue::make_batch() {
  Batch batch{.round = next_round_++, .first_call = unsent_.front().first_call};
  NameIndex names;
  numbered_.clear();
  std::size_t captured_bytes = 0;
  while (!unsent_.empty() && captured_bytes < full_batch_bytes) {
    Unsent& oldest = unsent_.front();
    proto::Reader in(oldest.calls.view());
    const CapturedCall call = read_captured_call(in);
    const std::uint32_t phase = names.intern(call.phase);
    proto::write_logged_call(numbered_, {phase, call.step, call.time, call.commit, {}}, [&] {
      for (proto::Reader pairs(call.values); !pairs.done();) {
        const std::string_view name = pairs.trusted_text();
        numbered_.put<std::uint32_t>(names.intern(name));
        rates_.copy_timed(numbered_, proto::skip_partial(pairs), call.phase, name, call.step,
                          call.when);
      }
    });
    raise_step(batch.last_steps, call.phase, call.step);
    ++batch.count;

    captured_bytes += oldest.calls.size() - in.rest().size();
    unsent_bytes_ -= oldest.calls.size() - in.rest().size();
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
