#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/chief/shared/effects.h"
#include "proto/wire_limits.h"

namespace gatherd::core {

/// The newest row of each phase, which goes to a worker only along with something else it is sent.
class LatestRows {
 public:
  explicit LatestRows(std::int32_t world_size) : seen_(static_cast<std::size_t>(world_size)) {}

  void set(const SharedRow& row);

  /// Sends the rows that `rank` has not seen, unless one of them is over `max_bytes`.
  void share(Rank rank, const Peer& peer, std::size_t max_bytes, Effects& out);

  void forget_what_was_sent(Rank rank) { seen_[static_cast<std::size_t>(rank)] = 0; }

 private:
  struct Entry {
    std::uint64_t version = 0;
    SharedRow row;
    /// Encoded on first use, as most rows are replaced before anyone is sent them.
    Bytes frame;
  };

  std::map<std::string, Entry, std::less<>> phases_;
  std::uint64_t version_ = 0;
  std::vector<std::uint64_t> seen_;
};

}  // namespace gatherd::core
