#pragma once

#include "core/reduce/folded_calls.h"
#include "core/relay/routes.h"
#include "core/relay/upward.h"

namespace gatherd::core {

/// The log batches that a relay holds back until it has one from each of its ranks, or for as
/// long as a worker takes to send its next. The chief answers once for each fold of them, and only
/// then does the relay answer its ranks, so it has none to lose.
class HeldBatches {
 public:
  /// The references must outlive this.
  HeldBatches(Routes& routes, KeyRules& rules, Upward& upward)
      : routes_(routes), rules_(rules), upward_(upward) {}

  /// `contribution` is `frame`. These return false, and hold nothing, for what has passed before
  /// or must pass as it is.
  bool add(Time now, Routes::Way& way, const Bytes& frame, const proto::Contribution& contribution);
  /// Its routes must be this relay's. `child` is the relay that it is from.
  bool add(Time now, const Peer& child, const FoldedBatches& folded);
  /// Takes what the parent says to this relay itself: the newest rows, and then the `Ack` or the
  /// `UnknownKeys` for a fold. Each sender of that fold gets the same.
  void answer(const Bytes& frame, Effects& below);

  [[nodiscard]] Time due() const { return due_; }
  /// Whether it has a batch from each rank.
  [[nodiscard]] bool is_complete() const {
    return batches_ > 0 && batches_ >= routes_.present().size();
  }
  void release(Time now);

 private:
  struct Batch {
    proto::Route route;
    proto::RoundId id;
    Bytes frame;
    proto::LogBatch calls;
  };

  /// A rank or a child relay, and the batch or fold that it wants an answer to.
  struct Sender {
    Peer peer;
    proto::RoundId id;
  };

  FoldedBatchesWriter& fold();
  void schedule(Time now, Duration linger, std::size_t batches, std::size_t bytes);

  Routes& routes_;
  KeyRules& rules_;
  Upward& upward_;
  /// One batch alone is smaller than its fold.
  std::optional<Batch> only_;
  std::optional<FoldedBatchesWriter> fold_;
  std::vector<Sender> senders_;
  /// By the numbers of the folds that have gone up.
  std::map<std::uint64_t, std::vector<Sender>> unanswered_;
  std::uint64_t next_number_ = 0;
  std::vector<Bytes> latest_rows_;
  std::size_t batches_ = 0;
  std::size_t bytes_ = 0;
  Time due_ = Time::max();
};

}  // namespace gatherd::core
