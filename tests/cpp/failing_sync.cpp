// Preloaded into a chief: every sync fails while the file that FAIL_SYNCS_WHILE names exists,
// and waits while that of STALL_SYNCS_WHILE does.
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

namespace {

bool is_switched_on(const char* variable) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): the chief sets no variable.
  const char* path = std::getenv(variable);
  return path != nullptr && access(path, F_OK) == 0;
}

int sync_unless_failing(long call, int file) {
  while (is_switched_on("STALL_SYNCS_WHILE")) usleep(1000);
  if (!is_switched_on("FAIL_SYNCS_WHILE")) return static_cast<int>(syscall(call, file));
  errno = EIO;
  return -1;
}

}  // namespace

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved.
extern "C" int fsync(int file) { return sync_unless_failing(SYS_fsync, file); }
extern "C" int fdatasync(int file) { return sync_unless_failing(SYS_fdatasync, file); }
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility pop
