#pragma once

#include <deque>
#include <map>

#include "core/chief/shared/effects.h"
#include "core/chief/shared/log_stream.h"
#include "core/senders.h"

namespace gatherd::core {

/// Workers that log with no rank. They belong to the chief and not to an attempt, as a rollout
/// worker may outlast a restart of the trainers.
class GuestList {
 public:
  struct Guest {
    Rank number;
    std::string incarnation;
    LogStream stream;
    /// Such as `guest "eval" (gpu-02, pid 4411)`.
    std::string title{};
    /// Empty once it has gone.
    Peer peer{};
    Time last_heard{};
    proto::Losses losses{};
    /// The attempt whose newest rows it was sent, and up to which of them.
    std::pair<AttemptNumber, std::uint64_t> rows_seen{};
  };

  /// The references must outlive this.
  GuestList(const Marks& inherited, Track::Changed& changed)
      : inherited_(inherited), changed_(changed) {}

  /// Seats a newcomer, or moves a known guest to a new connection.
  Guest& admit(Time now, const Peer& peer, const proto::Hello& hello);
  /// Its stream is kept for a while, so that a batch still counts once if it comes back.
  void dismiss(Guest& guest, Marks& marks);

  /// These are null if there is none.
  Guest* at(const Peer& peer);
  Guest* numbered(Rank number);
  std::vector<Guest*> present();

  [[nodiscard]] std::size_t count() const { return by_peer_.size(); }
  [[nodiscard]] bool has_had_any() const { return next_number_ > first_guest; }

 private:
  const Marks& inherited_;
  Track::Changed& changed_;
  std::map<Rank, Guest> guests_;
  std::map<std::string, Rank> by_incarnation_;
  std::map<Peer, Rank> by_peer_;
  std::deque<Rank> gone_;
  Rank next_number_ = first_guest;
  bool has_forgotten_any_ = false;
};

}  // namespace gatherd::core
