#pragma once

#include <atomic>
#include <initializer_list>
#include <memory>

#include "os/shared_memory.h"
#include "proto/wire_limits.h"
#include "transport/local/circle.h"

namespace gatherd::transport {

/// Bytes that a worker leaves in shared memory, and its chief reads only if it dies. They are
/// appended at one end and released at the other. Each change takes effect by one last store, so a
/// process that is killed at any instruction leaves a whole state. Not thread-safe.
///
/// The bytes lie in a circle whose size is also its offset in the file, so that it can move to one
/// of another size.
class Spool {
 public:
  static constexpr std::size_t most_bytes = limits::spool_bytes;

  /// Null if the memory is refused. `least_bytes` is a power of two, and whole pages.
  static std::unique_ptr<Spool> make(std::size_t least_bytes = std::size_t{256} << 10U);

  /// What is there. Empty if the memory holds nonsense. Its writer must have gone.
  static std::string read(const os::Descriptor& memory);

  [[nodiscard]] const os::Descriptor& memory() const { return memory_; }
  [[nodiscard]] std::size_t least_bytes() const { return least_bytes_; }
  /// These count all bytes that were ever appended.
  [[nodiscard]] std::uint64_t start() const { return start_; }
  [[nodiscard]] std::uint64_t end() const { return end_; }

  /// All the pieces, or none if there is no room. It makes system calls only to grow.
  bool append(std::initializer_list<std::string_view> pieces);
  void release_before(std::uint64_t position);

 private:
  struct Head {
    std::atomic<std::uint64_t> circle_bytes;
    std::atomic<std::uint64_t> start;
    std::atomic<std::uint64_t> end;
  };

  explicit Spool(std::size_t least_bytes);
  [[nodiscard]] Head& head() const { return *reinterpret_cast<Head*>(head_.bytes().data()); }
  bool move_to(std::size_t circle_bytes);

  std::size_t least_bytes_;
  os::Descriptor memory_;
  os::Mapping head_;
  os::Mapping body_;
  Circle circle_;
  std::uint64_t start_ = 0;
  std::uint64_t end_ = 0;
  /// How often in a row it has been mostly empty at a release.
  int times_oversized_ = 0;
};

}  // namespace gatherd::transport
