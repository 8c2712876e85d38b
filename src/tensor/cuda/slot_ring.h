#pragma once

#include <cstddef>
#include <optional>
#include <vector>

namespace gatherd::tensor::gpu {

struct Capacity {
  std::size_t slots;
  std::size_t host_bytes;
  std::size_t device_bytes;
};

/// Hands out slots, each with a piece of host and of device memory, and allocates nothing. Slots
/// may be released in any order, but their room returns in the order they were taken.
/// Not thread-safe.
class SlotRing {
 public:
  struct Slot {
    std::size_t index;
    std::size_t host_offset;
    std::size_t device_offset;
  };

  explicit SlotRing(const Capacity& capacity);

  /// Empty if there is no room now. Offsets are multiples of 256.
  std::optional<Slot> take(std::size_t host_bytes, std::size_t device_bytes);
  void release(std::size_t index);

  /// From the oldest slot that is still taken to the newest, released ones included.
  [[nodiscard]] std::size_t size() const { return next_ - oldest_; }
  [[nodiscard]] std::size_t index_at(std::size_t age) const {
    return (oldest_ + age) % entries_.size();
  }

 private:
  /// Positions only grow; an offset is a position modulo the size.
  struct Arena {
    std::size_t size;
    std::size_t used_from = 0;
    std::size_t used_to = 0;

    /// Where a piece would begin. It never wraps around the end.
    [[nodiscard]] std::optional<std::size_t> place(std::size_t bytes) const;
  };

  struct Entry {
    std::size_t host_end = 0;
    std::size_t device_end = 0;
    bool released = true;
  };

  Arena host_;
  Arena device_;
  std::vector<Entry> entries_;
  std::size_t oldest_ = 0;
  std::size_t next_ = 0;
};

}  // namespace gatherd::tensor::gpu
