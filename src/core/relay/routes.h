#pragma once

#include <map>
#include <optional>
#include <unordered_map>

#include "core/chief/shared/effects.h"

namespace gatherd::core {

/// The connections below a relay, its own and those of its children, and which ranks they are.
class Routes {
 public:
  struct Way {
    proto::Route route;
    Peer peer;
    Time last_heard{};
    /// Empty for a guest, a viewer, and a rank that has gone.
    std::optional<Rank> rank{};
    bool is_present = false;
    bool tells_passes = false;
    bool knows_relays = false;
    /// Its process is on this host.
    bool is_local = false;
    /// Its batches below this round have passed.
    std::uint64_t next_batch = 0;
    /// When a `Hello` went up that has had no answer yet.
    std::optional<Time> unanswered_hello{};
  };

  /// Makes a route for a peer that has none.
  Way& hear(Time now, const Peer& peer);
  Way* find(proto::Route route);
  void introduce(Way& way, const proto::Hello& hello);
  /// Nothing waits for its rank any more.
  void dismiss(Way& way);
  /// Stops waiting for ranks that are silent, and returns the routes that it forgets.
  std::vector<proto::Route> advance(Time now, Duration heartbeat_timeout);

  std::unordered_map<proto::Route, Way>& all() { return ways_; }
  /// The ranks that are waited for.
  [[nodiscard]] const std::map<Rank, proto::Route>& present() const { return present_; }
  /// Changes with those.
  [[nodiscard]] std::uint64_t version() const { return version_; }

 private:
  void set_present(Way& way, bool is_present);

  std::unordered_map<proto::Route, Way> ways_;
  std::unordered_map<Peer, Way*> by_peer_;
  std::map<Rank, proto::Route> present_;
  proto::Route last_route_ = proto::own_route;
  std::uint64_t version_ = 0;
  Time next_look_{};
};

}  // namespace gatherd::core
