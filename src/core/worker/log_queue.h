#pragma once

#include <deque>
#include <optional>

#include "core/calls/spool_records.h"
#include "proto/messages.h"

namespace gatherd::core {

/// A worker's logged calls, from capture until they are in the record.
///
/// Calls wait *unsent* until no batch is in flight. A batch that the chief has acknowledged is
/// *kept* until the chief says that it is on disk, to be sent again if the chief is replaced.
/// When the two exceed the limit, kept batches are forgotten, and then the oldest calls dropped.
class LogQueue {
 public:
  /// Unless it `may_drop`, the caller must keep `unsent_bytes()` within bounds.
  LogQueue(std::size_t max_bytes, bool may_drop) : max_bytes_(max_bytes), may_drop_(may_drop) {}

  /// A guest has no passes: all its values for a step combine.
  void fit_to(const proto::Welcome& chief, bool is_guest) {
    attempt_ = chief.attempt;
    encoder_.tells_passes = !is_guest;
  }

  void forbid_dropping() { may_drop_ = false; }

  /// It may be null, and must else stay valid until it is replaced.
  void set_witness(BatchWitness* witness) {
    witness_ = witness;
    offer_state();
  }

  /// The next batch tells the chief that calls for these steps were dropped.
  void note_gaps(const StepRanges& steps) { gaps_.add(steps); }

  /// Takes `count` captured calls. Returns how many older ones it dropped to make room.
  std::uint64_t push(std::string_view calls, std::uint64_t count);

  /// The frame of the batch in flight, which is made now if there is none. Only if `has_outgoing`.
  Bytes outgoing();
  [[nodiscard]] bool has_outgoing() const {
    return next_ < batches_.size() || !unsent_.empty() || !gaps_.empty();
  }

  [[nodiscard]] bool is_in_flight(std::uint64_t round) const {
    return next_ < batches_.size() && batches_[next_].round == round;
  }
  /// False if `round` is not in flight.
  bool acknowledge(std::uint64_t round);
  void release_recorded(const proto::Pong& marks);

  /// Starts over for a new chief. Returns how many forgotten calls it may therefore never get.
  std::uint64_t rewind();

  /// Calls are numbered from 0. The chief holds all below this number that were not dropped.
  [[nodiscard]] std::uint64_t delivered_through() const;
  [[nodiscard]] std::uint64_t pushed() const { return pushed_; }
  [[nodiscard]] std::uint64_t never_acknowledged() const;
  /// What cannot be freed without dropping calls.
  [[nodiscard]] std::size_t unsent_bytes() const { return unsent_bytes_; }
  [[nodiscard]] std::size_t bytes() const { return unsent_bytes_ + batch_bytes_; }

 private:
  struct Unsent {
    Bytes calls;
    std::uint64_t first_call;
    std::uint64_t count;
  };

  struct Batch {
    std::uint64_t round = 0;
    std::uint64_t first_call = 0;
    std::uint64_t count = 0;
    StepRanges steps{};
    Bytes frame{};
    std::size_t body_bytes = 0;
    /// The attempt and the `follows` that the frame has.
    std::pair<std::uint32_t, std::uint64_t> framed_for{};
    bool ever_acknowledged = false;

    [[nodiscard]] bool is_within(const proto::Pong& marks) const;
    [[nodiscard]] std::size_t bytes() const { return body_bytes + 256; }
  };

  Batch make_batch();
  void offer_state();
  [[nodiscard]] std::uint64_t first_unsent() const {
    return unsent_.empty() ? pushed_ : unsent_.front().first_call;
  }
  void note_gaps_of(std::string_view calls);
  void frame(Batch& batch, std::string_view names, std::string_view calls) const;
  void forget_oldest();

  std::size_t max_bytes_;
  bool may_drop_;
  std::deque<Unsent> unsent_;
  /// Those before `next_` are acknowledged by the present chief; that at `next_` is in flight.
  std::deque<Batch> batches_;
  std::size_t next_ = 0;
  /// Stands for all the forgotten batches that are not yet known to be recorded.
  Batch forgotten_;
  std::uint64_t follows_ = 0;
  std::uint64_t next_round_ = 0;
  std::uint64_t pushed_ = 0;
  std::size_t unsent_bytes_ = 0;
  std::size_t batch_bytes_ = 0;
  std::uint32_t attempt_ = 0;
  StepRanges gaps_;
  BatchEncoder encoder_;
  BatchWitness* witness_ = nullptr;
};

}  // namespace gatherd::core
