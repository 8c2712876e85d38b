#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "gatherd/value.h"

/// What a rank tells of its errors and of its place in the code. The chief decides on the fields,
/// and only quotes the texts.
namespace gatherd::proto {

/// The part of the job or of its machines that is at fault.
enum class Cause : std::uint8_t {
  unknown,
  gpu,
  gpu_memory,
  host_memory,
  disk,
  network,
  loader,
  code
};
inline constexpr std::array<std::string_view, 8> cause_names = {
    "unknown", "gpu", "gpu_memory", "host_memory", "disk", "network", "loader", "code"};

/// `unknown` also for a name of a later release.
Cause cause_named(std::string_view name);

struct ErrorFacts {
  enum class Origin : std::uint8_t {
    /// A bare exit status, a crash, or a text of the program's.
    unsaid,
    own,
    /// A collective raised it because of another rank.
    peer,
    /// The process was told to stop.
    stop
  };

  Origin origin = Origin::unsaid;
  Cause cause = Cause::unknown;
  /// The exception's class, and then those of the exceptions that led to it.
  std::vector<std::string> classes{};

  static ErrorFacts of_exit_status(int status);
  static ErrorFacts of_signal(int signal);
};

/// An exception that has not ended the process.
struct SideError {
  std::string text{};
  Cause cause = Cause::unknown;
  std::chrono::milliseconds age{};
};

/// Where a rank's training thread is, or was when it raised.
struct Place {
  enum class Activity : std::uint8_t { other, loader, rendezvous, new_group, keeps_the_gil };

  /// The innermost frame of the user's own code. Empty if there is none.
  std::string function{};
  std::string file{};
  std::int64_t line = 0;
  Activity activity = Activity::other;
  /// It has come through `init_process_group`, which is the rendezvous.
  bool has_process_group = false;
  /// An error of its own for which it is in a `finally` or an `except` block.
  std::optional<SideError> handled{};
  /// The last that has ended another of its threads.
  std::optional<SideError> of_thread{};
};

Dict to_dict(const ErrorFacts& facts);
Dict to_dict(const Place& place);
/// Throws `Malformed`.
Place read_place(const Value& object);

}  // namespace gatherd::proto
