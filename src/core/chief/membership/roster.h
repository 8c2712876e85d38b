#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

#include "core/chief/shared/effects.h"

namespace gatherd::core {

/// How a rank's process has left. Empty for one that is only silent.
struct Ending {
  enum class Kind : std::uint8_t { closed, raised, signalled, vanished };

  Kind kind;
  Time when;
  /// The error's text, or the signal's name.
  std::string detail{};
  proto::ErrorFacts facts{};

  static Ending of(const proto::Goodbye& goodbye, Time when);
};

/// What an attempt knows of one of its ranks.
struct Seat : SeatRecord {
  Time last_heard{};
  Time last_call_at{};
  std::optional<proto::RoundId> last_round{};
  bool tells_passes = false;
  bool is_on_lane = false;
  /// As of its last heartbeat to this chief. Empty before the first.
  std::optional<std::map<proto::GroupId, std::uint64_t>> rounds_done{};
  /// What it has told of its own losses. `losses` also has the calls that the chief dropped.
  proto::Losses told_losses{};
  std::uint64_t refused_calls = 0;
  /// It was lost by its silence alone, and no round has failed for that.
  bool is_excusable = false;
  /// Whether its process was there at the last look.
  bool is_known_to_run = false;
  /// Its process is on another host, so looking for it is of no use.
  bool is_out_of_sight = false;
  std::optional<Ending> ending{};
  /// As it has told in the present incident, and when.
  std::optional<proto::Place> place{};
  Time place_at{};

  /// The last that it sent, but `groups` are kept until it moves on.
  proto::Vitals vitals{};
  /// What it answered earlier in an incident, in case it is killed before it can answer again.
  std::optional<proto::JobGroups> earlier_groups{};
  Time groups_at{};
  Time idle_since{};
  /// The same, but empty while that may only be when the rank first looked at its recorder.
  std::optional<Time> moved_at{};
  /// The last that it told before any rank failed.
  proto::Effort effort{};
  /// Its resident memory when it had made its first call, and when that was.
  std::uint64_t first_resident = 0;
  Time first_resident_at{};

  /// Returns whether it has moved on in the job's own collectives.
  bool note_vitals(Time now, proto::Vitals told);
  /// A round that is sent again is no new call.
  void note_round(Time now, proto::RoundId id, const std::string& call) {
    if (std::exchange(last_round, id) == id) return;
    last_call = call;
    last_call_at = now;
  }
  /// In the phase that has come furthest.
  [[nodiscard]] std::optional<std::int64_t> last_step() const;

  [[nodiscard]] bool is_silent(Time now) const {
    return now - last_heard > std::chrono::seconds(3);
  }

  /// A rank that was lost and needed may come back and log, but its collectives stay ended.
  [[nodiscard]] bool out_of_collectives() const {
    return !failure.empty() || state == SeatState::closed;
  }
};

/// All that an ack needs of a seat. These lie apart, so that a large job's fit in the cache.
struct Outlet {
  Peer peer{};
  /// Up to which of the newest rows it was sent.
  std::uint64_t rows_seen = 0;
};

/// The seats of an attempt, and what to tell people about them.
class Roster {
 public:
  explicit Roster(std::int32_t world_size);

  /// Takes over the seats of the record. `now` is `wall_time` seconds after the Unix epoch.
  void restore(const std::vector<SeatRecord>& records, Time now, double wall_time);

  [[nodiscard]] std::int32_t size() const { return static_cast<std::int32_t>(seats_.size()); }
  [[nodiscard]] const Ranks& all() const { return all_; }
  Seat& operator[](Rank rank) { return seats_[static_cast<std::size_t>(rank)]; }
  const Seat& operator[](Rank rank) const { return seats_[static_cast<std::size_t>(rank)]; }
  Outlet& outlet(Rank rank) { return outlets_[static_cast<std::size_t>(rank)]; }
  [[nodiscard]] const Peer& peer(Rank rank) const {
    return outlets_[static_cast<std::size_t>(rank)].peer;
  }

  /// The only way to change a seat's `state`, as the roster counts them.
  void set_state(Rank rank, SeatState state);
  [[nodiscard]] bool any(SeatState state) const {
    return counts_[static_cast<std::size_t>(state)] > 0;
  }
  [[nodiscard]] Ranks ranks_that_are(SeatState state) const;
  [[nodiscard]] std::optional<Rank> first_connected() const;
  /// False if no seat is `out_of_collectives`, as in a sound job, and then none need be looked at.
  [[nodiscard]] bool may_lack_members() const {
    return sealed || any(SeatState::closed) || any(SeatState::failed) || any(SeatState::lost);
  }
  /// The ranks on the same host. Only once every rank has been seen.
  [[nodiscard]] const Ranks& neighbours_of(Rank rank) const;

  /// Whether all that has gone wrong is that ranks fell silent while nobody needed them.
  [[nodiscard]] bool has_only_excusable_failures() const;

  /// Such as "rank 3 (gpu-02, pid 4411)".
  [[nodiscard]] std::string name(Rank rank) const;

  /// That for one rank, and else such as "ranks 0-2, 5".
  [[nodiscard]] std::string name(const Ranks& ranks) const;

  /// The name, and what became of the rank or where it is.
  [[nodiscard]] std::string whereabouts(Rank rank, Time now) const;

  /// A few indented lines, each after a line break. Of many ranks, those that are alike share a
  /// line, and the odd ones come first.
  [[nodiscard]] std::string whereabouts(const Ranks& ranks, Time now) const;

  /// Once sealed, the attempt admits no newcomer.
  bool sealed = false;
  /// But for a rank whose process was already there at this time, when another failed.
  std::optional<Time> failed_early_at;
  /// The latest of any seat.
  Time last_heard{};

 private:
  /// Such as "is alive" or "has closed".
  [[nodiscard]] std::string condition(Rank rank, Time now) const;

  std::vector<Seat> seats_;
  std::vector<Outlet> outlets_;
  Ranks all_;
  std::array<std::int32_t, static_cast<std::size_t>(SeatState::lost) + 1> counts_{};
  /// No lower rank is connected.
  mutable Rank lowest_connected_ = 0;
  /// Made when it is first asked for.
  mutable std::map<std::string, Ranks, std::less<>> by_host_;
};

}  // namespace gatherd::core
