#pragma once

#include <memory>

#include "core/chief/shared/history.h"

namespace gatherd::core {

/// How far one sender's calls of one phase are in the record. Made by `std::make_shared`.
class Track : public std::enable_shared_from_this<Track> {
 public:
  using Changed = std::vector<std::shared_ptr<Track>>;

  /// It puts itself on `changed`, which must outlive it, when it has new marks.
  Track(SendersInPhase name, Rank rank, CallSet inherited, Changed& changed)
      : recorded_(std::move(inherited)), changed_(changed), rank_(rank), name_(std::move(name)) {}

  /// Moves the new marks of those tracks into `update`, and empties the list. The updates up to
  /// `on_disk` would outlast a loss of power.
  static void collect_marks(Changed& changed, RecordUpdate& update, Ticket on_disk);

  /// The call at `position` has come. Returns the positions that it stands for: all since the last
  /// call.
  CallSet::Span take(std::uint64_t position) {
    return {std::exchange(taken_, position + 1), position + 1};
  }
  [[nodiscard]] bool is_recorded(std::uint64_t position) const {
    return recorded_.contains(position);
  }
  void record(CallSet::Span span);

  /// The rounds below this have no call that the disk lacks. `taken_rounds` have come.
  std::uint64_t safe_rounds(Ticket on_disk, std::uint64_t taken_rounds);

 private:
  void settle(Ticket on_disk);

  /// A `first_absent`, and the update that has it.
  struct Marked {
    Ticket ticket = 0;
    std::uint64_t position = 0;
  };

  CallSet recorded_;
  Changed& changed_;
  Rank rank_;
  bool is_changed_ = false;
  std::uint64_t taken_ = 0;
  std::uint64_t safe_ = 0;
  /// Of the updates on their way, so that a disk that is always one behind still frees calls.
  Marked oldest_;
  Marked newest_;
  SendersInPhase name_;
};

/// The batches of one rank or guest: takes each once, and tells what need not be kept any more.
class LogStream {
 public:
  /// The references must outlive this.
  LogStream(SenderName name, const Marks& inherited, Track::Changed& changed)
      : name_(std::move(name)), inherited_(inherited), changed_(changed) {}

  /// One more than the round of the last batch taken.
  [[nodiscard]] std::uint64_t next_round() const { return next_round_; }
  [[nodiscard]] bool is_next(std::uint64_t round, std::uint64_t follows) const {
    return round >= next_round_ && round < UINT32_MAX && follows == next_round_;
  }
  /// Its first batch may follow any, as this chief may have taken those and forgotten it.
  void trust_first_batch() { trusts_first_batch_ = true; }
  /// Throws `Malformed` unless the batch follows the last.
  void take(std::uint64_t round, std::uint64_t follows);
  /// Null for a phase too many.
  std::shared_ptr<Track> track(std::string_view phase);

  /// At least one. Each is true by itself, and they differ in how many phases they speak of.
  std::vector<proto::Pong> pongs(Ticket on_disk);
  void forget(Marks& marks) const;

 private:
  SenderName name_;
  const Marks& inherited_;
  Track::Changed& changed_;
  std::uint64_t next_round_ = 0;
  bool trusts_first_batch_ = false;
  std::map<std::string, std::shared_ptr<Track>, std::less<>> tracks_;
};

}  // namespace gatherd::core
