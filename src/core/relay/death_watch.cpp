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
    if (resident.died || processes.of(resident.process) != ProcessCensus::State::has_ended)
      continue;
    resident.spool = Bytes(take_spool_(resident.lane, true));
    resident.died = now;
  }
  last_look_ = now;
  next_look_ = now + std::max<Duration>(5 * tick, std::chrono::milliseconds(processes.count()));
}

std::vector<DeathWatch::News> DeathWatch::advance(Time now, Duration timeout, Time parent_heard) {
  constexpr std::size_t part_bytes = 4 * limits::mib;
  std::vector<News> news;
  if (now < next_look_) return news;
  look(now);
  std::erase_if(residents_, [&](const auto& entry) {
    return entry.second.died && now - *entry.second.died > timeout;
  });
  for (auto& [incarnation, resident] : residents_) {
    const std::string_view spool = resident.spool.view();
    // A large spool takes a while to arrive, and to become rows.
    const Duration rest =
        heartbeat_interval(timeout) * (1 + static_cast<int>(spool.size() / (4 * part_bytes)));
    if (!resident.died ||
        (resident.told && (now < *resident.told + rest || parent_heard <= *resident.told)))
      continue;
    resident.told = now;
    for (std::size_t at = 0; at == 0 || at < spool.size(); at += part_bytes) {
      const std::string_view part = spool.substr(at, part_bytes);
      news.push_back({resident.route,
                      proto::encode(proto::Death{resident.rank, incarnation, Bytes(nullptr, part),
                                                 at, spool.size() - at - part.size()})});
    }
  }
  return news;
}

}  // namespace gatherd::core
