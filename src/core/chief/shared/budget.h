#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>

namespace gatherd::core {

/// Counts bytes in use against a limit. Must outlive its leases.
class Budget {
  struct Release {
    std::uint64_t bytes;
    void operator()(Budget* budget) const { budget->used_ -= bytes; }
  };

 public:
  using Lease = std::unique_ptr<Budget, Release>;

  explicit Budget(std::uint64_t limit) : limit_(limit) {}

  /// Succeeds also beyond the limit.
  [[nodiscard]] Lease take(std::uint64_t bytes) {
    used_ += bytes;
    return {this, Release{bytes}};
  }

  [[nodiscard]] bool has_room_for(std::uint64_t bytes) const { return used_ + bytes <= limit_; }
  [[nodiscard]] std::uint64_t used() const { return used_; }
  [[nodiscard]] std::uint64_t limit() const { return limit_; }
  void raise_limit(std::uint64_t limit) { limit_ = std::max(limit_, limit); }

 private:
  std::uint64_t limit_;
  std::uint64_t used_ = 0;
};

}  // namespace gatherd::core
