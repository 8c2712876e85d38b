#pragma once

#include <map>
#include <string>
#include <vector>

#include "chief/options.h"
#include "os/file.h"

namespace gatherd::cli {

using Variables = std::map<std::string, std::string>;

Variables own_variables();
/// As "NAME=value".
std::vector<std::string> as_entries(const Variables& variables);

/// The variables that `gatherd run` gives its children: gatherd's own, and those of torchrun.
class LaunchEnvironment {
 public:
  /// `run_link` is empty unless the script may choose another directory than `dir`.
  LaunchEnvironment(const std::string& dir, const std::string& run_link, int ranks,
                    const chief::Flags& flags);

  [[nodiscard]] std::vector<std::string> for_chief() const;
  [[nodiscard]] std::vector<std::string> for_rank(int rank) const;
  [[nodiscard]] const std::string& job() const { return variables_.at("GATHERD_JOB"); }

 private:
  void pass_on(const chief::Flags& flags);

  Variables variables_;
  /// Keeps MASTER_PORT from being given to anyone else.
  os::Descriptor reserved_port_;
};

}  // namespace gatherd::cli
