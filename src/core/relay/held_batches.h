#pragma once

#include "core/reduce/folded_calls.h"
#include "core/relay/routes.h"
#include "core/relay/upward.h"

namespace gatherd::core {

/// The log batches that a relay holds back until it has one from each of its ranks, or for as
/// long as a worker takes to send its next. It acks none, so it has none to lose.
class HeldBatches {
 public:
  /// The references must outlive this.
  HeldBatches(Routes& routes, KeyRules& rules, Upward& upward)
      : routes_(routes), rules_(rules), upward_(upward) {}

  /// `contribution` is `frame`. These return false, and hold nothing, for what has passed before
  /// or must pass as it is.
  bool add(Time now, Routes::Way& way, const Bytes& frame, const proto::Contribution& contribution);
  /// Its routes must be this relay's.
  bool add(Time now, FoldedBatches& folded);

  [[nodiscard]] Time due() const { return due_; }
  void release(Time now);

 private:
  struct Batch {
    proto::Route route;
    proto::RoundId id;
    Bytes frame;
    proto::LogBatch calls;
  };

  FoldedBatchesWriter& fold();
  void schedule(Time now, Duration linger, std::size_t batches, std::size_t bytes);

  Routes& routes_;
  KeyRules& rules_;
  Upward& upward_;
  /// One batch alone is smaller than its fold.
  std::optional<Batch> only_;
  std::optional<FoldedBatchesWriter> fold_;
  std::size_t batches_ = 0;
  std::size_t bytes_ = 0;
  Time due_ = Time::max();
};

}  // namespace gatherd::core
