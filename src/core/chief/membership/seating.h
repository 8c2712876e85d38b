#pragma once

#include <array>

#include "core/chief/membership/relay_links.h"

namespace gatherd::core {

/// Which rank each connection speaks for.
class Seating {
 public:
  struct Entry {
    AttemptNumber attempt = 0;
    /// Negative while there is none.
    Rank rank = -1;
  };

  /// These are null for a connection that is no rank's.
  [[nodiscard]] const Entry* find(const Peer& peer) const;
  [[nodiscard]] const Entry* find(RelayLinks::LinkId link, proto::Route route) const;

  void set(const Peer& peer, Entry seated);
  void erase(const Peer& peer);
  void erase_if(const std::function<bool(AttemptNumber)>& is_forgotten);
  [[nodiscard]] std::size_t size() const { return direct_.size() + relayed_count_; }

 private:
  static constexpr std::size_t page_size = 64;

  /// A relay numbers its routes in a row, so a fold of thousands is looked up in a few pages,
  /// where a hash table would miss the cache for each.
  struct Page {
    std::array<Entry, page_size> entries;
    std::size_t used = 0;
  };

  static std::uint64_t page_of(RelayLinks::LinkId link, proto::Route route);

  std::unordered_map<Peer, Entry> direct_;
  std::unordered_map<std::uint64_t, Page> pages_;
  std::size_t relayed_count_ = 0;
};

}  // namespace gatherd::core
