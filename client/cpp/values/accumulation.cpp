#include "client/cpp/values/accumulation.h"

#include <fmt/format.h>

#include "core/clock.h"
#include "gatherd/connect_options.h"

namespace gatherd::client {

void Accumulation::add(Capture& capture) {
  const CapturedValues& values = capture.values();
  const std::lock_guard lock(mutex_);
  fold_what_is_ready();
  if (table_->size() >= limits::keys) {
    for (proto::Reader in(values.bytes.view()); !in.done(); proto::skip_partial(in)) {
      if (table_->contains(in.trusted_text())) continue;
      throw InvalidData(fmt::format("an accumulator may have at most {} keys", limits::keys));
    }
  }
  replayed_.insert(replayed_.end(), capture.replayed().begin(), capture.replayed().end());
  if (waiting_.empty() && values.pending.empty()) {
    fold(values.bytes.view());
  } else {
    waiting_.emplace_back().append(values);
  }
}

void Accumulation::clear() {
  const std::lock_guard lock(mutex_);
  table_ = std::make_unique<core::MetricTable>();
  waiting_.clear();
  std::erase_if(replayed_, [](const Replayed& entry) { return !entry.call->may_be_replayed(); });
  for (const Replayed& entry : replayed_) {
    // It throws in a forked child.
    tensor::gpu::queue_for(entry.call->call().device());
    entry.call->clear();
  }
}

void Accumulation::copy_into(Capture& capture) {
  const std::lock_guard lock(mutex_);
  fold_what_is_ready();
  table_->for_each(
      [&](std::string_view name, const proto::Partial& partial) { capture.add(name, partial); });
  for (const CapturedValues& values : waiting_) capture.add(values);
  for (const Replayed& entry : replayed_) capture.add(entry);
}

void Accumulation::fold(std::string_view values) {
  for (proto::Reader in(values); !in.done();) {
    const std::string_view name = in.trusted_text();
    table_->add(name, proto::read_partial(in));
  }
}

void Accumulation::fold_what_is_ready() {
  for (; !waiting_.empty() && waiting_.front().ready(); waiting_.pop_front()) {
    proto::Writer values;
    waiting_.front().write_to(values);
    fold(values.view());
  }
}

KeepWaiting default_gpu_wait(void (*check_interrupt)()) {
  const auto deadline =
      std::chrono::steady_clock::now() + core::to_duration(ConnectOptions{}.timeout);
  return [deadline, check_interrupt] {
    if (check_interrupt != nullptr) check_interrupt();
    if (std::chrono::steady_clock::now() > deadline) throw Timeout("the GPU makes no progress");
  };
}

}  // namespace gatherd::client
