#pragma once

#include <atomic>
#include <chrono>
#include <deque>
#include <memory>
#include <optional>
#include <utility>

#include "gatherd/bytes.h"
#include "transport/local/circle.h"

namespace gatherd::transport {

/// One end of two *rings* in shared memory, each a stream of frames with their lengths. A frame
/// that does not fit goes piece by piece, and later ones wait behind it.
///
/// The other end may write anything anywhere, so each end keeps its own count of bytes, checks the
/// other's, and copies a frame out before anyone looks at it. An end that wants to sleep sets a
/// flag and looks again, and the other counts and then looks at the flag. Those accesses are
/// sequentially consistent, so on any processor one of the two sees the other.
///
/// Its only system calls are those of `nap`. Not thread-safe, except where it says so.
class Channel {
 public:
  enum class End : std::uint8_t { worker, chief };

  static constexpr std::size_t head_bytes = 4096;
  static constexpr std::size_t memory_for(std::size_t ring_bytes) {
    return head_bytes + (2 * ring_bytes);
  }

  /// `memory` starts as zeros, is aligned to 64 bytes, and has `memory_for` a power of two.
  Channel(std::span<char> memory, End end);

  /// Drops the frame if too many wait, or if it is over the limit.
  void send(const Bytes& frame);
  /// Also goes on with frames that wait for room.
  std::optional<Bytes> receive();

  /// Whether `receive` has something to do.
  [[nodiscard]] bool has_work() const {
    return !is_broken_ &&
           (other_.written.load() != read_ ||
            (!waiting_.empty() && written_ - other_.read.load() + room_ != out_.size()));
  }
  [[nodiscard]] std::uint64_t bytes_taken() const { return read_; }
  /// Thread-safe.
  [[nodiscard]] std::uint64_t bytes_arrived() const { return other_.written.load(); }
  [[nodiscard]] bool is_mid_frame() const { return partial_ != nullptr || has_unsent(); }
  [[nodiscard]] bool has_unsent() const { return !is_broken_ && !waiting_.empty(); }
  /// The other end has written nonsense, and nothing passes any more.
  [[nodiscard]] bool is_broken() const { return is_broken_; }

  /// Asks the other end for a wake-up. False if there is work, and so no reason to sleep.
  bool prepare_to_sleep();
  void note_awake() { own_.wakes_for.store(0, std::memory_order_relaxed); }
  /// Thread-safe, for one thread at a time. Sleeps until more than `taken` bytes have arrived,
  /// which costs both ends less than a wake-up by a socket. Nothing else ends it before `longest`.
  void nap(std::uint64_t taken, std::chrono::microseconds longest) const;
  /// True once if the other end sleeps and this one has given it work.
  bool take_wake_up() { return std::exchange(owes_wake_up_, false); }

  /// Tells a deliberate end from a death.
  void close() { own_.is_closed.store(1); }
  [[nodiscard]] bool was_closed_by_other() const { return other_.is_closed.load() != 0; }

 private:
  /// What one end tells. Each part has a cache line to itself, as they change at different times.
  struct Head {
    alignas(64) std::atomic<std::uint64_t> written;
    alignas(64) std::atomic<std::uint64_t> read;
    alignas(64) std::atomic<std::uint32_t> wakes_for;
    std::atomic<std::uint32_t> is_closed;
    std::atomic<std::uint32_t> naps;
  };
  static_assert(std::atomic<std::uint64_t>::is_always_lock_free);

  /// Returns whether the frame is out, whole.
  bool write_some(std::string_view frame);
  void flush();
  void wake_other_for(std::uint32_t reason);

  Head& own_;
  Head& other_;
  Circle out_;
  Circle in_;
  std::uint64_t written_ = 0;
  std::uint64_t read_ = 0;
  /// As of the last look.
  std::uint64_t room_ = 0;
  std::deque<Bytes> waiting_;
  /// How much of the frame in hand is written, if its length is.
  std::optional<std::size_t> sent_;
  std::shared_ptr<char[]> partial_;
  std::size_t partial_size_ = 0;
  std::size_t received_ = 0;
  bool owes_wake_up_ = false;
  bool is_broken_ = false;
};

}  // namespace gatherd::transport
