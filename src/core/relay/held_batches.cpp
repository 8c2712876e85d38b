#include "core/relay/held_batches.h"

#include <algorithm>

#include "base/malformed.h"

namespace gatherd::core {

FoldedBatchesWriter& HeldBatches::fold() {
  if (!fold_) fold_.emplace();
  if (const auto first = std::exchange(only_, {}))
    fold_->add(first->route, first->id, first->calls, rules_);
  return *fold_;
}

bool HeldBatches::add(Time now, Routes::Way& way, const Bytes& frame,
                      const proto::Contribution& contribution) {
  constexpr std::size_t largest_batch = 4 * limits::mib;
  if (contribution.id.round < way.next_batch) return false;
  way.next_batch = contribution.id.round + 1;
  if (!way.rank || !way.tells_passes || frame.size() > largest_batch) return false;
  Batch batch{way.route, contribution.id, frame, {}};
  try {
    batch.calls = proto::decode_log_batch(contribution.payload);
  } catch (const Malformed&) {
    // The chief says what is wrong with it.
    return false;
  }
  if (batches_ == 0) {
    only_ = std::move(batch);
  } else {
    fold().add(batch.route, batch.id, batch.calls, rules_);
  }
  senders_.push_back({way.peer, contribution.id});
  schedule(now, 2 * tick, 1, frame.size());
  return true;
}

bool HeldBatches::add(Time now, const Peer& child, const FoldedBatches& folded) {
  bool is_new = true;
  for (const FoldedBatches::Batch& batch : folded.batches) {
    std::uint64_t& next = routes_.all().at(batch.route).next_batch;
    is_new = is_new && batch.round >= next;
    next = std::max(next, batch.round + 1);
  }
  if (!is_new) return false;
  fold().add(folded);
  senders_.push_back({child, folded.id});
  schedule(now, tick, folded.batches.size(), folded.encoded.size());
  return true;
}

void HeldBatches::schedule(Time now, Duration linger, std::size_t batches, std::size_t bytes) {
  batches_ += batches;
  bytes_ += bytes;
  due_ = std::min(due_, now + linger);
  if (bytes_ >= 16 * limits::mib) release(now);
}

void HeldBatches::release(Time now) {
  if (only_) upward_.add(now, only_->route, only_->frame);
  if (fold_) {
    // A rank whose answer is lost sends its batch again.
    constexpr std::size_t most_unanswered = 1024;
    if (unanswered_.size() == most_unanswered) unanswered_.erase(unanswered_.begin());
    unanswered_[next_number_] = std::move(senders_);
    upward_.add_fold(now, false, std::move(*fold_).finish(next_number_++));
  }
  senders_.clear();
  only_.reset();
  fold_.reset();
  batches_ = bytes_ = 0;
  due_ = Time::max();
}

void HeldBatches::answer(const Bytes& frame, Effects& below) try {
  if (proto::holds<proto::Latest>(frame)) {
    if (latest_rows_.size() < limits::phases) latest_rows_.push_back(frame);
    return;
  }
  const std::vector<Bytes> rows = std::exchange(latest_rows_, {});
  const proto::Message message = proto::decode(frame);
  const auto* ack = std::get_if<proto::Ack>(&message);
  const auto* refusal = std::get_if<proto::UnknownKeys>(&message);
  if (ack == nullptr && refusal == nullptr) return;
  const auto fold = unanswered_.extract((ack != nullptr ? ack->id : refusal->id).round);
  if (!fold) return;
  for (const auto& [peer, id] : fold.mapped()) {
    for (const Bytes& row : rows) below.send(peer, row);
    below.send(peer,
               ack != nullptr ? proto::Message(proto::Ack{.id = id}) : proto::UnknownKeys{id});
  }
} catch (const Malformed&) {
  // It counts as lost.
  return;
}

}  // namespace gatherd::core
