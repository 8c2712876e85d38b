#include "os/spawn.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <unistd.h>

#include <array>
#include <csignal>

namespace gatherd::os {

pid_t spawn(std::vector<std::string> arguments, std::vector<std::string> environment,
            Streams streams, std::string_view action) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, streams.errors, STDERR_FILENO);
  if (streams.input >= 0) {
    posix_spawn_file_actions_adddup2(&files, streams.input, STDIN_FILENO);
  } else {
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  }
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  pid_t pid = 0;
  const int error = posix_spawn(&pid, arguments[0].c_str(), &files, &attributes,
                                exec_array(arguments).data(), exec_array(environment).data());
  posix_spawn_file_actions_destroy(&files);
  posix_spawnattr_destroy(&attributes);
  errno = error;
  if (error != 0) throw_failure(action, arguments[0]);
  return pid;
}

bool read_what_is_there(const Descriptor& pipe, std::string& text, int timeout_ms) {
  std::array<char, 4096> buffer{};
  pollfd readable{pipe.get(), POLLIN, 0};
  if (poll(&readable, 1, timeout_ms) != 1) return true;
  const ssize_t got = read(pipe.get(), buffer.data(), buffer.size());
  if (got > 0 && text.size() < buffer.size())
    text.append(buffer.data(), static_cast<std::size_t>(got));
  return got > 0;
}

}  // namespace gatherd::os
