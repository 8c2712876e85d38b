#include "core/chief/membership/places.h"

namespace gatherd::core {

std::uint64_t Places::page_of(RelayLinks::LinkId link, proto::Route route) {
  return (std::uint64_t{link} << 32U) | (route / page_size);
}

const Places::Place* Places::find(const Peer& peer) const {
  if (RelayLinks::is_relayed(peer)) {
    const auto [link, route] = RelayLinks::way_to(peer);
    return find(link, route);
  }
  const auto place = direct_.find(peer);
  return place != direct_.end() ? &place->second : nullptr;
}

const Places::Place* Places::find(RelayLinks::LinkId link, proto::Route route) const {
  const auto page = pages_.find(page_of(link, route));
  if (page == pages_.end()) return nullptr;
  const Place& place = page->second.places[route % page_size];
  return place.rank >= 0 ? &place : nullptr;
}

void Places::set(const Peer& peer, Place place) {
  if (!RelayLinks::is_relayed(peer)) {
    direct_[peer] = place;
    return;
  }
  const auto [link, route] = RelayLinks::way_to(peer);
  Page& page = pages_[page_of(link, route)];
  if (std::exchange(page.places[route % page_size], place).rank >= 0) return;
  ++page.used;
  ++relayed_count_;
}

void Places::erase(const Peer& peer) {
  if (direct_.erase(peer) > 0 || find(peer) == nullptr) return;
  const auto [link, route] = RelayLinks::way_to(peer);
  const auto page = pages_.find(page_of(link, route));
  page->second.places[route % page_size] = {};
  --relayed_count_;
  if (--page->second.used == 0) pages_.erase(page);
}

void Places::erase_if(const std::function<bool(AttemptNumber)>& is_forgotten) {
  std::erase_if(direct_, [&](const auto& entry) { return is_forgotten(entry.second.attempt); });
  for (auto& [number, page] : pages_) {
    for (Place& place : page.places) {
      if (place.rank < 0 || !is_forgotten(place.attempt)) continue;
      place = {};
      --page.used;
      --relayed_count_;
    }
  }
  std::erase_if(pages_, [](const auto& entry) { return entry.second.used == 0; });
}

}  // namespace gatherd::core
