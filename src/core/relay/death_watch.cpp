#include "core/relay/death_watch.h"

#include "proto/codec.h"
#include "proto/wire_limits.h"

namespace gatherd::core {

bool DeathWatch::watch(proto::Route route, const Peer& peer, const proto::Hello& hello) {
  if (!residents_.contains(hello.incarnation) &&
      ProcessCensus(probes_).of(hello.process) == ProcessCensus::State::unknown)
    return false;
  if (hello.guest) return true;
  Resident& resident = residents_[hello.incarnation];
  resident.rank = hello.rank;
  resident.process = hello.process;
  resident.route = route;
  if (hello.is_on_lane) resident.lane = peer;
  return true;
}

void DeathWatch::forget(proto::Route route) {
  std::erase_if(residents_, [&](const auto& entry) { return entry.second.route == route; });
}

void DeathWatch::look(Time now) {
  ProcessCensus processes(probes_);
  for (auto& [incarnation, resident] : residents_) {
    if (!resident.death.empty() ||
        processes.of(resident.process) != ProcessCensus::State::has_ended)
      continue;
    std::string spool = take_spool_(resident.lane, true);
    if (spool.size() > limits::log_call_bytes) spool.clear();
    resident.death =
        proto::encode(proto::Death{resident.rank, incarnation, Bytes(std::move(spool))});
    resident.died = now;
  }
  last_look_ = now;
  next_look_ = now + std::max<Duration>(5 * tick, std::chrono::milliseconds(processes.count()));
}

std::vector<DeathWatch::News> DeathWatch::advance(Time now, Duration timeout) {
  std::vector<News> news;
  if (now < next_look_) return news;
  look(now);
  std::erase_if(residents_, [&](const auto& entry) {
    return !entry.second.death.empty() && now - entry.second.died > timeout;
  });
  for (auto& [incarnation, resident] : residents_) {
    if (resident.death.empty() || now < resident.next_telling) continue;
    resident.next_telling = now + heartbeat_interval(timeout);
    news.push_back({resident.route, resident.death});
  }
  return news;
}

}  // namespace gatherd::core
