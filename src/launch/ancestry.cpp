#include "launch/ancestry.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "launch/placement.h"
#include "os/process.h"

namespace gatherd::launch {
namespace {

bool is_shell(const std::vector<std::string>& arguments) {
  constexpr std::array<std::string_view, 8> shells = {"sh",  "bash", "dash", "zsh",
                                                      "ksh", "fish", "csh",  "tcsh"};
  if (arguments.empty()) return false;
  // A login shell's name starts with a dash.
  const std::string& path = arguments[0];
  return std::ranges::count(shells, path.substr(path.find_last_of("/-") + 1)) > 0;
}

bool has_variables(std::int64_t pid, const std::vector<std::string>& variables) {
  const std::vector<std::string> own = os::environment_of(pid);
  return !variables.empty() && std::ranges::all_of(variables, [&](const std::string& variable) {
    return std::ranges::count(own, variable) > 0;
  });
}

bool is_wrapper(std::int64_t pid, const std::vector<std::string>& variables) {
  if (has_variables(pid, variables)) return true;
  const std::vector<std::string> arguments = os::arguments_of(pid);
  return is_shell(arguments) && arguments.size() > 2 && arguments[1].starts_with('-') &&
         arguments[1].ends_with('c') && os::child_count_of(pid) == 1;
}

}  // namespace

std::string launcher_name(const std::vector<std::string>& variables) {
  std::int64_t pid = getppid();
  os::ProcessStatus status = os::status_of(pid).value_or(os::ProcessStatus{});
  while (status.parent > 0 && is_wrapper(pid, variables)) {
    pid = status.parent;
    status = os::status_of(pid).value_or(os::ProcessStatus{});
  }
  return fmt::format("{}-{}", pid, status.start_ticks);
}

bool is_in_a_slurm_shell() {
  if (!os::variable("SLURM_PTY_PORT") || os::variable("SLURM_PROCID") != "0") return false;
  // A step that was started from that shell inherits the port, but its tasks run a command.
  const std::int64_t task = integer_variable("SLURM_TASK_PID").value_or(0);
  if (task == getpid()) return false;
  const std::vector<std::string> arguments = os::arguments_of(task);
  const auto is_option = [](const std::string& argument) { return argument.starts_with('-'); };
  return !has_variables(task, {"SLURM_PROCID=0"}) ||
         (is_shell(arguments) && std::all_of(arguments.begin() + 1, arguments.end(), is_option));
}

}  // namespace gatherd::launch
