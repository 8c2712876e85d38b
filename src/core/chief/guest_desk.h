#pragma once

#include "core/chief/attempt.h"

namespace gatherd::core {

/// Serves the guests. Nothing that they do opens, holds up or fails an attempt.
class GuestDesk {
 public:
  using Guest = GuestList::Guest;

  /// `chief` must outlive this.
  explicit GuestDesk(ChiefContext& chief) : chief_(chief) {}

  /// `newest` may be null. With no running attempt, the guest is not answered, and asks again.
  void greet(Time now, const Peer& from, const proto::Hello& hello, const Attempt* newest,
             proto::Welcome welcome);
  /// Takes any message but `Hello`, and leaves the `Farewell` to the caller. Throws `Malformed`.
  void receive(Time now, Guest& guest, const proto::Message& message, Attempt& newest);
  /// Lets go of those that have been silent for `heartbeat_timeout`.
  void advance(Time now);
  /// Tells a guest what the record has, so that it sends none of that to the next chief.
  void send_pongs(Guest& guest);

 private:
  void dismiss(Time now, Guest& guest, const std::string& how);

  ChiefContext& chief_;
  Time next_look_{};
  Throttle lines_;
};

}  // namespace gatherd::core
