#pragma once

#include <optional>
#include <string>
#include <vector>

#include "chief/options.h"
#include "daemon/view/key_filter.h"
#include "daemon/view/viewed_run.h"
#include "gatherd/connect_options.h"
#include "relay/relay.h"

/// Each command returns the program's exit code, or throws `Error`.
namespace gatherd::cli {

struct ChiefCommand {
  chief::Flags flags;
  bool exit_when_done = false;
  bool detach = false;
  /// For the chief of `gatherd run`. A detached one does so too.
  bool outlast_ranks = false;
  /// From the rank that starts the chief, for a job that spans hosts.
  std::string default_bind;
};

struct RelayCommand {
  chief::Flags flags;
  relay::Options options;
  std::string bind;
};

struct RunCommand {
  chief::Flags flags;
  int ranks = 1;
  double grace_seconds = 10;
  std::vector<std::string> command;
};

struct ExecCommand {
  chief::Flags flags;
  /// 0 is off.
  int watch_every = 0;
  std::vector<std::string> command;
};

struct WorkerCommand {
  ConnectOptions options;
  bool as_guest = false;
  std::string name;
};

struct TailCommand {
  RunChoice run;
  KeyFilter keys;
  bool no_follow = false;
  bool log_only = false;
  bool json = false;
  std::optional<std::int64_t> last;
};

struct StatusCommand {
  RunChoice run;
  KeyFilter keys;
  bool json = false;
  bool stacks = false;
  bool watch = false;
  bool bad_hosts = false;
};

struct TimeCommand {
  std::string dir;
  bool json = false;
};

struct ExportCommand {
  std::string dir;
  KeyFilter keys;
  std::string format = "csv";
  std::string output;
  bool all = false;
};

struct DiagnoseCommand {
  std::vector<std::string> paths;
  bool json = false;
};

int execute(const DiagnoseCommand& command);
int execute(const ChiefCommand& command);
int execute(const RelayCommand& command);
int execute(const RunCommand& command);
int execute(const ExecCommand& command);
int execute(const WorkerCommand& command);
int execute(const TailCommand& command);
int execute(const StatusCommand& command);
int execute(const TimeCommand& command);
int execute(const ExportCommand& command);

/// Such as "gatherd: error: ...", on standard error.
void report(std::string_view level, std::string_view text);

/// Becomes `python -m gatherd` with these arguments. `what` is the command as its user knows it.
[[noreturn]] void hand_over_to_python(std::string_view what, std::vector<std::string> arguments);

}  // namespace gatherd::cli
