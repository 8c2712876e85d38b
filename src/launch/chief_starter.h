#pragma once

#include <string>
#include <vector>

namespace gatherd::launch {

/// Starts a detached chief that exits with its job, and returns once it serves `dir` or has found
/// another that does. Throws `Error` with what the chief said if it does not start.
class ChiefStarter {
 public:
  /// Reads the environment now, as other threads may be changing it at a later restart.
  /// `installed_program` is where the SDK's own package has the program, and `bind` is the default
  /// for that setting. Both may be empty.
  ChiefStarter(std::string dir, const std::string& installed_program, std::string bind);

  void start() const;

 private:
  std::string dir_;
  /// Empty if there is none.
  std::string program_;
  std::string bind_;
  std::vector<std::string> environment_;
};

}  // namespace gatherd::launch
