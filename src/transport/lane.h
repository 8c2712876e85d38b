#pragma once

#include "transport/connection.h"
#include "transport/local/spool.h"

namespace gatherd::transport {

/// A connection through shared memory, to a chief on this host. It loses no frame, and never
/// connects again by itself.
class Lane : public Connection {
 public:
  /// Call this before each wait on `descriptor`. False if there is no reason to wait.
  virtual bool prepare_to_sleep() = 0;

  [[nodiscard]] virtual std::uint64_t bytes_taken() const = 0;
  /// Waits for more than that many to have come: some tens of microseconds without sleeping, if
  /// that has been paying off, and then at most 10 ms if it `may_nap`. Room to send ends no nap.
  /// One thread may be in here while another uses the lane.
  virtual bool await_bytes_beyond(std::uint64_t taken, bool may_nap) = 0;

  /// Whether a frame is partly sent or received, so that someone should stay with it.
  [[nodiscard]] virtual bool is_mid_frame() const = 0;
  /// Whether nothing more can come. This knows what `prepare_to_sleep` and `look_for_end` saw.
  [[nodiscard]] virtual bool has_ended() const = 0;
  virtual void look_for_end() = 0;

  /// What the chief will read if this process dies with the lane open.
  [[nodiscard]] virtual std::shared_ptr<Spool> spool() const = 0;

  bool take_handshake_failure() final { return false; }
};

/// Accepts the offer of a chief that was reached at `endpoint`. Null if there can be no lane.
std::shared_ptr<Lane> open_lane(const std::string& offer, const Endpoint& endpoint);

}  // namespace gatherd::transport
