#pragma once

#include <deque>
#include <mutex>

#include "core/calls/spool_records.h"
#include "transport/local/spool.h"

namespace gatherd::client {

/// Keeps in a spool what a chief needs to record this rank's last calls, and lets go of the rest.
/// If the spool cannot take something, it starts over, since a chief must not replay around a hole.
/// Thread-safe.
class CallSpool final : public core::BatchWitness {
 public:
  /// `spool` may be null.
  void begin(std::shared_ptr<transport::Spool> spool);

  /// Returns the number of the call, which is captured and encoded.
  std::uint64_t add(std::string_view call);
  /// For a call that was added without its values from a GPU.
  void complete(std::uint64_t number, std::string_view call);
  /// Notes a place up to which the spool may later be released.
  void note_checkpoint();

  bool wants_state(std::uint64_t first_call) override;
  void note_state(std::uint64_t first_call, std::string_view record) override;
  void note_mark(std::string_view record) override;

 private:
  struct Checkpoint {
    /// No call from this one on lies before the position.
    std::uint64_t call;
    std::uint64_t position;
  };

  bool append(std::string_view head, std::string_view body);
  void start_over();
  /// Drops the checkpoints before the last one that `first_call` allows. False if it allows none.
  bool skip_to(std::uint64_t first_call);

  std::mutex mutex_;
  std::shared_ptr<transport::Spool> spool_;
  std::uint64_t calls_ = 0;
  /// Never empty while there is a spool.
  std::deque<Checkpoint> checkpoints_;
  /// 0 while the spool has no state.
  std::size_t state_bytes_ = 0;
};

}  // namespace gatherd::client
