#pragma once

#include <optional>
#include <string>
#include <vector>

#include "chief/options.h"
#include "gatherd/connect_options.h"

/// Each command returns the program's exit code, or throws `Error`.
namespace gatherd::cli {

struct ChiefCommand {
  chief::Flags flags;
  bool exit_when_done = false;
  bool detach = false;
};

struct RunCommand {
  chief::Flags flags;
  int ranks = 1;
  double grace_seconds = 10;
  std::vector<std::string> command;
};

struct WorkerCommand {
  ConnectOptions options;
};

struct TailCommand {
  std::string dir;
  bool no_follow = false;
  bool json = false;
  std::optional<std::uint64_t> last_rows;
};

int execute(const ChiefCommand& command);
int execute(const RunCommand& command);
int execute(const WorkerCommand& command);
int execute(const TailCommand& command);

/// Such as "gatherd: error: ...", on standard error.
void report(std::string_view level, std::string_view text);

}  // namespace gatherd::cli
