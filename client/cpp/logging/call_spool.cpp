#include "client/cpp/logging/call_spool.h"

namespace gatherd::client {

void CallSpool::begin(std::shared_ptr<transport::Spool> spool) {
  const std::lock_guard lock(mutex_);
  spool_.swap(spool);
  if (spool_) start_over();
}

void CallSpool::start_over() {
  spool_->release_before(spool_->end());
  checkpoints_ = {{calls_, spool_->end()}};
  state_bytes_ = 0;
}

bool CallSpool::append(std::string_view head, std::string_view body) {
  if (!spool_) return false;
  if (spool_->append({head, body})) return true;
  start_over();
  return false;
}

std::uint64_t CallSpool::add(std::string_view call) {
  const std::lock_guard lock(mutex_);
  const auto head = core::call_record_head(calls_++);
  append({head.data(), head.size()}, call);
  return calls_ - 1;
}

void CallSpool::complete(std::uint64_t number, std::string_view call) {
  const std::lock_guard lock(mutex_);
  const auto head = core::call_record_head(number);
  append({head.data(), head.size()}, call);
}

void CallSpool::note_checkpoint() {
  const std::lock_guard lock(mutex_);
  if (spool_ && checkpoints_.back().call != calls_) checkpoints_.push_back({calls_, spool_->end()});
}

bool CallSpool::skip_to(std::uint64_t first_call) {
  if (!spool_ || first_call < checkpoints_.front().call) return false;
  while (checkpoints_.size() > 1 && checkpoints_[1].call <= first_call) checkpoints_.pop_front();
  return true;
}

bool CallSpool::wants_state(std::uint64_t first_call) {
  const std::lock_guard lock(mutex_);
  if (!skip_to(first_call)) return false;
  // A state may be large, so it must free more than it takes.
  const std::uint64_t freed = checkpoints_.front().position - spool_->start();
  return state_bytes_ == 0 || freed > (4 * state_bytes_) + (spool_->least_bytes() / 8);
}

void CallSpool::note_state(std::uint64_t first_call, std::string_view record) {
  const std::lock_guard lock(mutex_);
  if (!skip_to(first_call) || !append(record, {})) return;
  state_bytes_ = record.size();
  spool_->release_before(checkpoints_.front().position);
}

void CallSpool::note_mark(std::string_view record) {
  const std::lock_guard lock(mutex_);
  append(record, {});
}

}  // namespace gatherd::client
