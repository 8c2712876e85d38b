#include "launch/chief_starter.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "base/text.h"
#include "core/clock.h"
#include "os/chief_lock.h"
#include "os/process.h"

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

/// With posix_spawn, as a fork would copy the page tables of a large training process.
pid_t spawn(std::vector<std::string> arguments, std::vector<std::string> environment, int errors) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, errors, STDERR_FILENO);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  pid_t pid = 0;
  const int error =
      posix_spawn(&pid, arguments[0].c_str(), &files, &attributes, os::exec_array(arguments).data(),
                  os::exec_array(environment).data());
  posix_spawn_file_actions_destroy(&files);
  posix_spawnattr_destroy(&attributes);
  errno = error;
  if (error != 0) os::throw_failure("start the chief", arguments[0]);
  return pid;
}

/// Returns false at the end of the pipe.
bool read_what_is_there(const os::Descriptor& pipe, std::string& text, int timeout_ms) {
  std::array<char, 4096> buffer{};
  pollfd readable{pipe.get(), POLLIN, 0};
  if (poll(&readable, 1, timeout_ms) != 1) return true;
  const ssize_t got = read(pipe.get(), buffer.data(), buffer.size());
  if (got > 0 && text.size() < buffer.size())
    text.append(buffer.data(), static_cast<std::size_t>(got));
  return got > 0;
}

}  // namespace

ChiefStarter::ChiefStarter(const std::string& installed_program, std::vector<std::string> flags)
    : program_(find_program(installed_program)),
      flags_(std::move(flags)),
      environment_(os::environment()) {
  // That is this attempt's size. The chief must also admit a later attempt of another.
  std::erase_if(environment_, [&](const std::string& entry) {
    return entry.starts_with("GATHERD_WORLD_SIZE=") || entry.starts_with("GATHERD_CONFIG=");
  });
  if (const auto config = os::variable("GATHERD_CONFIG")) {
    environment_.push_back("GATHERD_CONFIG=" + os::absolute_path(*config));
  }
}

void ChiefStarter::start(const std::string& dir) const {
  if (program_.empty()) {
    throw Error(
        "cannot start the chief: the gatherd program was not found; set GATHERD_PROGRAM to its "
        "path, or run `gatherd chief` on the directory first");
  }
  os::Pipe errors = os::Pipe::open();
  std::vector<std::string> arguments = {program_, "chief", "--dir", dir, "--detach"};
  arguments.insert(arguments.end(), flags_.begin(), flags_.end());
  const pid_t pid = spawn(std::move(arguments), environment_, errors.write_end.get());
  errors.write_end = {};

  // The end of the pipe cannot be relied on: a child that another thread forks may hold it open.
  std::string said;
  int status = 0;
  core::Stopwatch waited(os::now());
  while (waitpid(pid, &status, WNOHANG) == 0) {
    if (!read_what_is_there(errors.read_end, said, 2)) std::this_thread::sleep_for(200us);
    if (waited.elapsed(os::now()) > 20s) kill(pid, SIGKILL);
  }
  read_what_is_there(errors.read_end, said, 0);
  while (said.ends_with('\n')) said.pop_back();
  if (os::has_chief(dir) || (status == 0 && said.empty())) {
    if (!said.empty()) os::warn("the chief says: " + printable(said));
    return;
  }
  throw Error(fmt::format("the chief did not start: {}",
                          said.empty() ? quote(program_) + " failed" : printable(said)));
}

}  // namespace gatherd::launch
