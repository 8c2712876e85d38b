#include "chief/side_combiner.h"

#include "core/chief/rounds/combine.h"
#include "os/process.h"
#include "proto/wire_limits.h"

namespace gatherd::chief {

SideCombiner::~SideCombiner() {
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  changed_.notify_one();
  if (thread_.joinable()) thread_.join();
}

bool SideCombiner::is_worthwhile(const core::GatheredRound& round) {
  if (round.call.kind != proto::CallKind::reduce && round.call.kind != proto::CallKind::allreduce)
    return false;
  std::size_t bytes = 0;
  for (const Bytes& payload : round.payloads) bytes += payload.size();
  return bytes > limits::mib;
}

void SideCombiner::add(core::GatheredRound round) {
  if (!thread_.joinable()) thread_ = os::start_thread("gatherd-fold", [this] { run(); });
  ++outstanding_;
  const std::lock_guard lock(mutex_);
  waiting_.push_back(std::move(round));
  changed_.notify_one();
}

std::vector<SideCombiner::Combined> SideCombiner::take_combined() {
  if (outstanding_ == 0) return {};
  const std::lock_guard lock(mutex_);
  outstanding_ -= combined_.size();
  return std::exchange(combined_, {});
}

void SideCombiner::run() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return is_stopping_ || !waiting_.empty(); });
    if (is_stopping_) return;
    core::GatheredRound round = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    core::Outcome outcome = core::combine(round);
    round.payloads.clear();
    lock.lock();
    combined_.emplace_back(std::move(round), std::move(outcome));
    doorbell_.ring();
  }
}

}  // namespace gatherd::chief
