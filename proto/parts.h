#pragma once

#include <cstdint>
#include <vector>

#include "gatherd/bytes.h"

namespace gatherd::proto {

/// A payload in pieces, so that the chief can route large ones without joining them.
class Rope {
 public:
  Rope() = default;
  explicit Rope(Bytes piece) { append(std::move(piece)); }

  void append(Bytes piece);
  [[nodiscard]] std::uint64_t size() const { return ends_.empty() ? 0 : ends_.back(); }

  /// At most `max_size` bytes from `offset` on. Copies only if they span pieces.
  [[nodiscard]] Bytes slice(std::uint64_t offset, std::uint64_t max_size) const;

 private:
  std::vector<Bytes> pieces_;
  std::vector<std::uint64_t> ends_;
};

/// The reply of a round that the chief only routes: every member's payload, in rank order.
Rope join_parts(const std::vector<Bytes>& parts);
std::vector<Bytes> split_parts(const Bytes& joined);

}  // namespace gatherd::proto
