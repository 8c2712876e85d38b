#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "gatherd/error.h"
#include "gatherd/value.h"

namespace gatherd {

using Seconds = std::chrono::duration<double>;

/// What is left empty comes from the environment and the launcher.
struct ConnectOptions {
  /// The run directory, where the ranks meet.
  std::string dir{};
  /// A running chief's `tcp://HOST:PORT` or `ipc://PATH`, instead of a directory.
  std::string address{};
  std::optional<Rank> rank{};
  std::optional<std::int32_t> world_size{};
  /// The collectives' default.
  Seconds timeout{1800};
  Seconds connect_timeout{300};
  /// Makes `log` wait for room instead of dropping, and throw instead of warning.
  bool strict = false;
  /// For `run.json`, which takes that of the lowest rank that has one.
  Dict config{};
};

}  // namespace gatherd
