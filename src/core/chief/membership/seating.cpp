#include "core/chief/membership/seating.h"

namespace gatherd::core {

std::uint64_t Seating::page_of(RelayLinks::LinkId link, proto::Route route) {
  return (std::uint64_t{link} << 32U) | (route / page_size);
}

const Seating::Entry* Seating::find(const Peer& peer) const {
  if (RelayLinks::is_relayed(peer)) {
    const auto [link, route] = RelayLinks::way_to(peer);
    return find(link, route);
  }
  const auto seated = direct_.find(peer);
  return seated != direct_.end() ? &seated->second : nullptr;
}

const Seating::Entry* Seating::find(RelayLinks::LinkId link, proto::Route route) const {
  const auto page = pages_.find(page_of(link, route));
  if (page == pages_.end()) return nullptr;
  const Entry& seated = page->second.entries[route % page_size];
  return seated.rank >= 0 ? &seated : nullptr;
}

void Seating::set(const Peer& peer, Entry seated) {
  if (!RelayLinks::is_relayed(peer)) {
    direct_[peer] = seated;
    return;
  }
  const auto [link, route] = RelayLinks::way_to(peer);
  Page& page = pages_[page_of(link, route)];
  if (std::exchange(page.entries[route % page_size], seated).rank >= 0) return;
  ++page.used;
  ++relayed_count_;
}

void Seating::erase(const Peer& peer) {
  if (direct_.erase(peer) > 0 || find(peer) == nullptr) return;
  const auto [link, route] = RelayLinks::way_to(peer);
  const auto page = pages_.find(page_of(link, route));
  page->second.entries[route % page_size] = {};
  --relayed_count_;
  if (--page->second.used == 0) pages_.erase(page);
}

void Seating::erase_if(const std::function<bool(AttemptNumber)>& is_forgotten) {
  std::erase_if(direct_, [&](const auto& entry) { return is_forgotten(entry.second.attempt); });
  for (auto& [number, page] : pages_) {
    for (Entry& seated : page.entries) {
      if (seated.rank < 0 || !is_forgotten(seated.attempt)) continue;
      seated = {};
      --page.used;
      --relayed_count_;
    }
  }
  std::erase_if(pages_, [](const auto& entry) { return entry.second.used == 0; });
}

}  // namespace gatherd::core
