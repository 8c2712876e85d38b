#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gatherd/connect_options.h"

namespace gatherd::launch {

/// Which rank of which job a process is.
struct Placement {
  enum class Spread : std::uint8_t { unknown, one_host, several_hosts };

  Rank rank = 0;
  std::int32_t world_size = 1;
  /// Where rank and size came from, for the chief's log.
  std::string source{};
  /// Keeps launches that run at the same time apart. Empty if the launcher offers nothing for that.
  std::string job{};
  /// Whether a later launch will have another `job` too.
  bool job_is_unique = false;
  /// As far as the launcher tells.
  Spread spread = Spread::unknown;
  /// The launcher's variables that have this rank and size, such as "RANK=1".
  std::vector<std::string> variables{};
  /// The name of a guest, for which nothing else here has a meaning.
  std::optional<std::string> guest{};

  /// Such as "rank 3" or `guest "eval"`.
  [[nodiscard]] std::string title() const;
};

/// From the options, else `GATHERD_RANK` and `GATHERD_WORLD_SIZE`, else `framework`, else the
/// innermost launcher. Throws `InvalidArgument` for signs of a job that do not add up.
Placement find_placement(const ConnectOptions& options, const std::optional<Placement>& framework);

/// Empty if it is unset. Throws `InvalidArgument` if it is no integer.
std::optional<std::int32_t> integer_variable(const char* name);

/// What the `source` of a rank that its program chose starts with.
inline constexpr const char* from_arguments = "the arguments";

/// The `source` of a process that is a job by itself.
inline constexpr const char* no_launcher = "the default, with no launcher";

}  // namespace gatherd::launch
