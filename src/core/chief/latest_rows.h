#pragma once

#include <map>
#include <string>

#include "core/chief/shared/effects.h"
#include "proto/wire_limits.h"

namespace gatherd::core {

/// The newest row of each phase, which goes to a worker only along with something else it is sent.
class LatestRows {
 public:
  /// Takes it unless it is behind the phase's newest.
  void offer(const SharedRow& row);

  /// Sends the rows after `seen`, and raises that, unless one of them is over `max_bytes`.
  void share(std::uint64_t& seen, const Peer& peer, std::size_t max_bytes, Effects& out);

 private:
  struct Entry {
    std::uint64_t version = 0;
    SharedRow row;
    /// Encoded on first use, as most rows are replaced before anyone is sent them.
    Bytes frame;
  };

  std::map<std::string, Entry, std::less<>> phases_;
  std::uint64_t version_ = 0;
};

}  // namespace gatherd::core
