#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/clock.h"
#include "core/relay_use.h"
#include "proto/wire_limits.h"

namespace gatherd::core {

struct ChiefSettings {
  /// If set, jobs of any other size are refused.
  std::optional<std::int32_t> world_size{};
  Duration patience = std::chrono::seconds(60);
  Duration heartbeat_timeout = std::chrono::seconds(30);
  Duration stall_after = std::chrono::seconds(30);
  /// 0 is never, for both.
  Duration stop_after{};
  Duration system_every = std::chrono::seconds(10);
  std::uint64_t max_round_bytes = 2048 * limits::mib;
  std::uint64_t max_log_bytes = 256 * limits::mib;
  std::vector<std::string> per_rank{};
  std::vector<std::string> headline{"*loss*", "*grad_norm*"};
  RelayUse relays = RelayUse::automatic;
  std::int64_t relay_children = 128;
  bool exit_when_done = false;
  /// How many ranks the process has descriptors for.
  std::int64_t connection_limit = INT64_MAX;
  /// What `Time{}` is in seconds since the Unix epoch.
  double clock_origin = 0;
};

}  // namespace gatherd::core
