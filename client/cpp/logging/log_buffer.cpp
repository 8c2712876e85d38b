#include "client/cpp/logging/log_buffer.h"

#include <algorithm>

#include "os/process.h"

namespace gatherd::client {
namespace {

constexpr std::size_t drain_now_bytes = 512 * limits::kib;
constexpr std::size_t bytes_per_held_call = 1024;

}  // namespace

LogBuffer::Receipt LogBuffer::offer(const core::CapturedCall& head, CapturedValues& values,
                                    CallSite site) {
  const std::lock_guard lock(mutex_);
  activity_.note_log(head.when, head.step, site);
  trainer_.note_log();
  const std::size_t backlog = calls_.size() + held_bytes_ + (strict_ ? queued_bytes_ : 0);
  if (backlog + values.most_bytes > limits::worker_log_bytes) {
    if (!strict_ && check_step(head) == Receipt::taken)
      gaps_.add(head.phase, {head.step, head.step});
    return Receipt::full;
  }
  if (const Receipt receipt = check_step(head); receipt != Receipt::taken) return receipt;
  if (!sections_.empty()) sections_.move_into(values);
  if (held_count_ > 0 || !values.pending.empty()) {
    hold(head, values);
    return Receipt::taken;
  }
  spool_.add(append(head, values.bytes.view()));
  if (calls_.size() < drain_now_bytes || std::exchange(drain_requested_, true))
    return Receipt::taken;
  return Receipt::taken_drain_now;
}

std::string_view LogBuffer::append(core::CapturedCall head, std::string_view values) {
  const std::size_t start = calls_.size();
  head.values = values;
  core::write_captured_call(calls_, head);
  ++call_count_;
  return calls_.view().substr(start);
}

LogBuffer::Receipt LogBuffer::check_step(const core::CapturedCall& head) {
  auto phase =
      std::ranges::find_if(phases_, [&](const auto& known) { return known.first == head.phase; });
  if (phase == phases_.end()) {
    if (phases_.size() == limits::phases) return Receipt::too_many_phases;
    phase = phases_.emplace(phase, head.phase, -1);
  }
  if (strict_ && head.step == phase->second) return Receipt::late;
  phase->second = head.commit ? head.step : -1;
  return Receipt::taken;
}

void LogBuffer::hold(const core::CapturedCall& head, CapturedValues& values) {
  if (held_count_ == held_.size()) {
    std::ranges::rotate(held_, held_.begin() + static_cast<std::ptrdiff_t>(first_held_));
    first_held_ = 0;
    held_.resize(std::max<std::size_t>(8, 2 * held_.size()));
  }
  resolved_.clear();
  values.write_host_keys_to(resolved_);
  core::CapturedCall on_host = head;
  on_host.values = resolved_.view();
  host_part_.clear();
  core::write_captured_call(host_part_, on_host);
  Held& held = held_[(first_held_ + held_count_++) % held_.size()];
  held.number = spool_.add(host_part_.view());
  held.head = head;
  held.phase = head.phase;
  std::swap(held.values, values);
  held_bytes_ += held.values.most_bytes + bytes_per_held_call;
}

void LogBuffer::release_ready() {
  for (; held_count_ > 0 && held_[first_held_].values.ready(); --held_count_) {
    Held& held = held_[std::exchange(first_held_, (first_held_ + 1) % held_.size())];
    resolved_.clear();
    held.values.write_to(resolved_);
    held.head.phase = held.phase;
    spool_.complete(held.number, append(held.head, resolved_.view()));
    held_bytes_ -= held.values.most_bytes + bytes_per_held_call;
    held.values.clear();
  }
}

void LogBuffer::drain_into(core::Time now, core::WorkerMachine& machine) {
  std::uint64_t count = 0;
  {
    const std::lock_guard lock(mutex_);
    release_ready();
    spool_.note_checkpoint();
    std::swap(calls_, drained_);
    count = std::exchange(call_count_, 0);
    queued_bytes_ = machine.log_queue().unsent_bytes() + drained_.size();
    drain_requested_ = false;
    if (!gaps_.empty()) machine.note_gaps(std::exchange(gaps_, {}));
  }
  if (count > 0) machine.log(now, drained_.view(), count);
  if (drained_.capacity() > 8 * drain_now_bytes) drained_ = {};
  drained_.clear();
}

std::uint64_t LogBuffer::calls_held_back() {
  const std::lock_guard lock(mutex_);
  return held_count_;
}

void LogBuffer::note_collective(const proto::Call& call, CallSite site) {
  const core::Time now = os::now();
  const std::lock_guard lock(mutex_);
  activity_.note_collective(now, call, site);
}

void LogBuffer::begin_section(core::Time now, std::string_view name, CallSite site) {
  const std::lock_guard lock(mutex_);
  activity_.note_section_begun(now, name, site);
  trainer_.note_timer(name, 1);
}

bool LogBuffer::end_section(core::Time now, std::string_view name, Section section) {
  const std::lock_guard lock(mutex_);
  activity_.note_section_ended(now, name);
  trainer_.note_timer(name, -1);
  if (section.on_device) return sections_.add(std::move(section.on_device));
  return !section.start || sections_.add(name, core::Seconds(now - *section.start).count());
}

proto::Losses LogBuffer::note_loss(proto::Losses losses, std::string reason) {
  const std::lock_guard lock(mutex_);
  losses_.dropped_calls += losses.dropped_calls;
  losses_.skipped_values += losses.skipped_values;
  last_loss_.swap(reason);
  return losses_;
}

worker::OwnCalls LogBuffer::own_calls() {
  const std::lock_guard lock(mutex_);
  return trainer_.calls();
}

std::optional<std::int64_t> LogBuffer::last_step() {
  const std::lock_guard lock(mutex_);
  return activity_.last_step();
}

void LogBuffer::describe_activity(core::Time now, proto::Ping& ping) {
  const std::lock_guard lock(mutex_);
  ping.losses.dropped_calls += losses_.dropped_calls;
  ping.losses.skipped_values += losses_.skipped_values;
  if (ping.last_loss.empty()) ping.last_loss = last_loss_;
  activity_.describe(now, ping);
}

}  // namespace gatherd::client
