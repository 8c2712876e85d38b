#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "proto/messages.h"

namespace gatherd::cli {

/// How a process ended that may have been a rank.
struct SeenExit {
  /// What its launcher called it, as far as that is known.
  std::optional<Rank> rank{};
  std::optional<std::int32_t> world_size{};
  std::int64_t pid = 0;
  /// In seconds since the Unix epoch.
  double time = 0;
  /// As `waitpid` gives it. Empty if the process itself tells of the exception that ends it.
  std::optional<int> status{};
  proto::Goodbye goodbye{};
};

/// What the Pythons below `gatherd exec` have told it. gatherd/_exec/early/notes.py has the lines.
struct Notes {
  bool has_run_python = false;
  /// The last `WORLD_SIZE` that one of them started with.
  std::optional<std::int32_t> world_size{};
  /// The path of a Python that needed gatherd, and has none that knows `exec`.
  std::string lacks_gatherd{};
  /// A process has said on standard error why it runs without gatherd.
  bool has_explained = false;
  /// The processes that have begun to connect, by pid.
  std::map<std::int64_t, Rank> ranks{};
  /// The runs that they have joined, each once, in the order of their last joining.
  std::vector<std::string> dirs{};
  /// Those that a script has left for a directory of its own before any row was logged.
  std::set<std::string> unused_dirs{};
  std::vector<SeenExit> exits{};
};

/// A private directory with the `sitecustomize.py` that starts the hooks, and the file of notes.
class HookDirectory {
 public:
  /// Throws `Error`.
  HookDirectory();
  HookDirectory(const HookDirectory&) = delete;
  HookDirectory& operator=(const HookDirectory&) = delete;
  ~HookDirectory();

  [[nodiscard]] const std::string& path() const { return path_; }
  /// Passes over lines that are damaged. Throws `Error`.
  [[nodiscard]] Notes read_notes() const;

 private:
  std::string path_;
};

}  // namespace gatherd::cli
