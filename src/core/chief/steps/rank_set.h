#pragma once

#include <utility>
#include <vector>

#include "proto/call.h"
#include "proto/reader.h"
#include "proto/writer.h"

namespace gatherd::core {

/// Some of an attempt's ranks.
class RankSet {
 public:
  /// True if it is new.
  bool add(Rank rank) {
    if (has(rank)) return false;
    const auto index = static_cast<std::size_t>(rank);
    if (index >= members_.size()) members_.resize((2 * index) + 1);
    members_[index] = true;
    ++size_;
    return true;
  }
  [[nodiscard]] bool has(Rank rank) const {
    return std::cmp_less(rank, members_.size()) && members_[static_cast<std::size_t>(rank)];
  }
  [[nodiscard]] std::int64_t size() const { return size_; }
  [[nodiscard]] Ranks list() const {
    Ranks ranks;
    for (Rank rank = 0; std::ssize(ranks) < size_; ++rank) {
      if (has(rank)) ranks.push_back(rank);
    }
    return ranks;
  }

  void write(proto::Writer& out) const {
    out.count(static_cast<std::size_t>(size_));
    for (const Rank rank : list()) out.put<Rank>(rank);
  }
  /// Throws `Malformed`.
  static RankSet read(proto::Reader& in, Rank world_size) {
    RankSet ranks;
    for (std::size_t left = in.count(sizeof(Rank)); left > 0; --left) {
      const auto rank = in.get<Rank>();
      if (rank < 0 || rank >= world_size) throw Malformed("there is no such rank");
      ranks.add(rank);
    }
    return ranks;
  }

 private:
  std::vector<bool> members_;
  std::int64_t size_ = 0;
};

}  // namespace gatherd::core
