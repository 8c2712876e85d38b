#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

namespace gatherd::transport {

/// Memory whose size is a power of two, addressed by positions that only ever rise. No copy may be
/// longer than it is.
class Circle {
 public:
  Circle() = default;
  explicit Circle(std::span<char> memory) : memory_(memory) {}

  [[nodiscard]] std::size_t size() const { return memory_.size(); }

  void write(std::uint64_t position, std::string_view bytes) const {
    if (bytes.empty()) return;
    const std::span<char> first = run_at(position, bytes.size());
    std::memcpy(first.data(), bytes.data(), first.size());
    if (first.size() < bytes.size())
      std::memcpy(memory_.data(), bytes.data() + first.size(), bytes.size() - first.size());
  }

  void read(std::uint64_t position, char* into, std::size_t count) const {
    const std::span<char> first = run_at(position, count);
    std::memcpy(into, first.data(), first.size());
    if (first.size() < count)
      std::memcpy(into + first.size(), memory_.data(), count - first.size());
  }

  /// As many of `count` bytes as lie in a row.
  [[nodiscard]] std::span<char> run_at(std::uint64_t position, std::size_t count) const {
    const std::size_t offset = position & (size() - 1);
    return memory_.subspan(offset, std::min(count, size() - offset));
  }

 private:
  std::span<char> memory_;
};

}  // namespace gatherd::transport
