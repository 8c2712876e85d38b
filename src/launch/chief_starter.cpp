#include "launch/chief_starter.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "base/text.h"
#include "core/clock.h"
#include "os/chief_lock.h"
#include "os/spawn.h"

/// Defined by cmake/installed_program.cpp in a program that has used `find_package(gatherd)`.
extern "C" [[gnu::weak]] const char* gatherd_installed_program();

namespace gatherd::launch {
namespace {

using namespace std::chrono_literals;

std::string find_program(const std::string& installed_program) {
  if (auto chosen = os::variable("GATHERD_PROGRAM")) return os::absolute_path(*chosen);
  const std::string found_by_cmake =
      gatherd_installed_program != nullptr ? gatherd_installed_program() : "";
  const std::string own = os::own_executable();
  const std::string beside_us = own.substr(0, own.rfind('/') + 1) + "gatherd";
  for (const std::string& path :
       {installed_program, found_by_cmake, beside_us, std::string(GATHERD_BUILT_PROGRAM)}) {
    struct stat status{};
    if (stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode)) return path;
  }
  return {};
}

}  // namespace

ChiefStarter::ChiefStarter(const std::string& installed_program, std::vector<std::string> flags)
    : program_(find_program(installed_program)),
      flags_(std::move(flags)),
      environment_(os::environment()),
      run_link_(os::variable(run_link_variable).value_or("")) {
  // That is this attempt's size. The chief must also admit a later attempt of another.
  std::erase_if(environment_, [&](const std::string& entry) {
    return entry.starts_with("GATHERD_WORLD_SIZE=") || entry.starts_with("GATHERD_CONFIG=");
  });
  if (const auto config = os::variable("GATHERD_CONFIG")) {
    environment_.push_back("GATHERD_CONFIG=" + os::absolute_path(*config));
  }
}

bool ChiefStarter::get_launchers_chief(const std::string& dir) const {
  if (run_link_.empty() || symlink(dir.c_str(), run_link_.c_str()) != 0) return false;
  std::error_code ignored;
  for (core::Stopwatch waited(os::now());
       std::filesystem::is_symlink(run_link_, ignored) && waited.elapsed(os::now()) < 40s;
       std::this_thread::sleep_for(2ms)) {
    if (os::has_chief(dir)) return true;
  }
  return false;
}

void ChiefStarter::start(std::vector<std::string> command, const std::string& dir) const {
  const std::string role = command.at(0);
  if (program_.empty()) {
    throw Error(fmt::format(
        "cannot start the {}: the gatherd program was not found; set GATHERD_PROGRAM to its path{}",
        role, role == "chief" ? ", or run `gatherd chief` on the directory first" : ""));
  }
  os::Pipe errors = os::Pipe::open();
  command.insert(command.begin(), program_);
  command.insert(command.end(), flags_.begin(), flags_.end());
  const pid_t pid = os::spawn(std::move(command), environment_, {.errors = errors.write_end.get()},
                              "start the " + role);
  errors.write_end = {};

  // The end of the pipe cannot be relied on: a child that another thread forks may hold it open.
  std::string said;
  int status = 0;
  core::Stopwatch waited(os::now());
  while (waitpid(pid, &status, WNOHANG) == 0) {
    if (!os::read_what_is_there(errors.read_end, said, 2)) std::this_thread::sleep_for(200us);
    if (waited.elapsed(os::now()) > 20s) kill(pid, SIGKILL);
  }
  os::read_what_is_there(errors.read_end, said, 0);
  while (said.ends_with('\n')) said.pop_back();
  if (os::has_chief(dir) || (status == 0 && said.empty())) {
    if (!said.empty()) os::warn(fmt::format("the {} says: {}", role, printable(said)));
    return;
  }
  throw Error(fmt::format("the {} did not start: {}", role,
                          said.empty() ? quote(program_) + " failed" : printable(said)));
}

}  // namespace gatherd::launch
