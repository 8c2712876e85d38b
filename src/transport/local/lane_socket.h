#pragma once

#include <optional>
#include <string>

#include "os/file.h"

/// The Unix socket beside a lane. It hands over the memory, carries wake-ups, and closes when a
/// process ends. Its name is abstract, so nothing is left behind. Nothing here waits or throws.
namespace gatherd::transport {

/// What a chief tells an admitted worker, as the text of `Welcome::lane`.
struct LaneOffer {
  std::string socket_name{};
  std::string ticket{};
  /// Of the chief's TCP endpoint, or 0.
  int port = 0;

  [[nodiscard]] std::string text() const;
  /// Empty for another version of the lane.
  static std::optional<LaneOffer> parse(const std::string& text);
};

inline constexpr std::size_t lane_ring_bytes = std::size_t{64} << 10U;

// These return a descriptor that is not open if they fail, or if the peer is another user.
os::Descriptor listen_for_lanes(const std::string& name);
os::Descriptor connect_lane(const std::string& name);
/// Empty if no connection waits.
std::optional<os::Descriptor> accept_lane(const os::Descriptor& listening);

struct Handover {
  std::string ticket{};
  os::Descriptor rings{};
  os::Descriptor spool{};
};

bool hand_over(const os::Descriptor& socket, std::string ticket, const os::Descriptor& rings,
               const os::Descriptor& spool);
/// Empty if it has not come yet. It has no ticket if it never will.
std::optional<Handover> take_handover(const os::Descriptor& socket);

void send_wake_up(const os::Descriptor& socket);
/// False if the other end has closed.
bool take_wake_up(const os::Descriptor& socket);
bool has_hung_up(const os::Descriptor& socket);

}  // namespace gatherd::transport
