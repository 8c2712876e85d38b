#pragma once

#include <map>
#include <optional>

#include "core/chief/membership/process_census.h"
#include "core/chief/shared/effects.h"

namespace gatherd::core {

/// Watches the processes of the ranks on a relay's own host, which the chief cannot see.
class DeathWatch {
 public:
  using TakeSpool = std::function<std::string(const Peer&, bool)>;
  struct News {
    proto::Route route;
    Bytes frame;
  };

  DeathWatch(ProcessProbes probes, TakeSpool take_spool)
      : probes_(std::move(probes)), take_spool_(std::move(take_spool)) {}

  /// False if its process is out of sight.
  bool watch(proto::Route route, const Peer& peer, const proto::Hello& hello);
  /// The chief has said farewell on this route, to a rank or in answer to its death.
  void forget(proto::Route route);
  /// The deaths to tell of. Each comes again until it is forgotten, or `timeout` has passed, but
  /// not while the parent is silent, as the copies would pile up.
  std::vector<News> advance(Time now, Duration timeout, Time parent_heard);
  /// What was told may not have arrived.
  void tell_again() {
    for (auto& [incarnation, resident] : residents_) resident.told.reset();
  }
  /// Makes the next `advance` look, unless one has only just done so.
  void hurry() { next_look_ = std::min(next_look_, last_look_ + (tick / 5)); }

  [[nodiscard]] bool empty() const { return residents_.empty(); }
  [[nodiscard]] bool has_the_living() const {
    return std::ranges::any_of(residents_, [](const auto& entry) { return !entry.second.died; });
  }
  [[nodiscard]] bool has_spools() const {
    return std::ranges::any_of(residents_,
                               [](const auto& entry) { return !entry.second.spool.empty(); });
  }

 private:
  struct Resident {
    Rank rank = 0;
    proto::Process process;
    proto::Route route = 0;
    Peer lane;
    std::optional<Time> died;
    Bytes spool;
    std::optional<Time> told;
  };

  void look(Time now);

  ProcessProbes probes_;
  TakeSpool take_spool_;
  /// By incarnation.
  std::map<std::string, Resident> residents_;
  Time last_look_{};
  Time next_look_{};
};

}  // namespace gatherd::core
