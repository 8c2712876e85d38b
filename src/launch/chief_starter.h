#pragma once

#include <string>
#include <vector>

namespace gatherd::launch {

/// Set by a `gatherd run` that was given no directory. It names a link that does not exist yet.
/// Rank 0 points that at a directory of the script's own, and the launcher either moves its chief
/// there or removes the link.
inline constexpr const char* run_link_variable = "GATHERD_RUN_LINK";

/// Starts a detached chief or relay that exits with its job, and returns once it serves `dir` or
/// has found another that does. Throws `Error` with what the chief said if it does not start.
class ChiefStarter {
 public:
  /// Reads the environment now, as other threads may be changing it at a later restart.
  /// `installed_program` is where the SDK's own package has the program, and may be empty.
  ChiefStarter(const std::string& installed_program, std::vector<std::string> flags);

  /// `command` has the program's first arguments, of which the first is "chief" or "relay".
  void start(std::vector<std::string> command, const std::string& dir) const;
  /// Asks `gatherd run` to serve `dir`, and waits for its answer. False if nobody does.
  [[nodiscard]] bool get_launchers_chief(const std::string& dir) const;

 private:
  /// Empty if there is none.
  std::string program_;
  std::vector<std::string> flags_;
  std::vector<std::string> environment_;
  std::string run_link_;
};

}  // namespace gatherd::launch
