#pragma once

#include <map>
#include <string>
#include <vector>

#include "os/file.h"

namespace gatherd::cli {

/// The variables that `gatherd run` gives its children: gatherd's own, and those of torchrun.
class LaunchEnvironment {
 public:
  LaunchEnvironment(const std::string& dir, int ranks);

  [[nodiscard]] std::vector<std::string> for_chief() const;
  [[nodiscard]] std::vector<std::string> for_rank(int rank) const;
  [[nodiscard]] const std::string& job() const { return variables_.at("GATHERD_JOB"); }

 private:
  std::map<std::string, std::string> variables_;
  /// Keeps MASTER_PORT from being given to anyone else.
  os::Descriptor reserved_port_;
};

}  // namespace gatherd::cli
