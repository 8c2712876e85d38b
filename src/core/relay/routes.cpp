#include "core/relay/routes.h"

namespace gatherd::core {

Routes::Way& Routes::hear(Time now, const Peer& peer) {
  Way*& way = by_peer_[peer];
  if (way == nullptr) {
    ++last_route_;
    way = &ways_.emplace(last_route_, Way{last_route_, peer}).first->second;
  }
  way->last_heard = now;
  set_present(*way, true);
  return *way;
}

Routes::Way* Routes::find(proto::Route route) {
  const auto way = ways_.find(route);
  return way != ways_.end() ? &way->second : nullptr;
}

void Routes::set_present(Way& way, bool is_present) {
  if (!way.rank || std::exchange(way.is_present, is_present) == is_present) return;
  ++version_;
  if (is_present) {
    present_[*way.rank] = way.route;
  } else if (const auto known = present_.find(*way.rank);
             known != present_.end() && known->second == way.route) {
    present_.erase(known);
  }
}

void Routes::introduce(Way& way, const proto::Hello& hello) {
  dismiss(way);
  if (!hello.guest) way.rank = hello.rank;
  way.tells_passes = hello.tells_passes;
  way.knows_relays = hello.knows_relays;
  set_present(way, true);
}

void Routes::dismiss(Way& way) {
  set_present(way, false);
  way.rank.reset();
}

std::vector<proto::Route> Routes::advance(Time now, Duration heartbeat_timeout) {
  std::vector<proto::Route> forgotten;
  if (now < next_look_) return forgotten;
  next_look_ = now + heartbeat_interval(heartbeat_timeout);
  for (auto& [route, way] : ways_) {
    const Duration silence = now - way.last_heard;
    if (silence > relay_patience(heartbeat_timeout)) set_present(way, false);
    if (silence > 2 * heartbeat_timeout) forgotten.push_back(route);
  }
  for (const proto::Route route : forgotten) by_peer_.erase(ways_.extract(route).mapped().peer);
  return forgotten;
}

}  // namespace gatherd::core
