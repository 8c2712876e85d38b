#include "os/chief_lock.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "os/directory.h"

namespace gatherd::os {
namespace {

std::string lock_path(const std::string& dir) { return dir + "/chief.lock"; }

struct flock whole_file(short type) {
  struct flock range{};
  range.l_type = type;
  range.l_whence = SEEK_SET;
  return range;
}

}  // namespace

Descriptor try_chief_lock(const std::string& dir) {
  Descriptor file = open_file(lock_path(dir), O_RDWR | O_CREAT);
  struct flock range = whole_file(F_WRLCK);
  if (fcntl(file.get(), F_OFD_SETLK, &range) == 0) return file;
  if (errno != EAGAIN && errno != EACCES) throw_failure("lock", lock_path(dir));
  return {};
}

void renew_chief_lock(const std::string& dir, Descriptor& lock) {
  if (is_named(lock, lock_path(dir))) return;
  if (Descriptor again = try_chief_lock(dir)) lock = std::move(again);
}

void remove_chief_lock(const std::string& dir) { unlink(lock_path(dir).c_str()); }

bool has_chief(const std::string& dir) {
  refresh_directory(dir);
  const Descriptor file = open_if_present(lock_path(dir));
  if (!file) return false;
  struct flock range = whole_file(F_RDLCK);
  if (fcntl(file.get(), F_OFD_GETLK, &range) != 0) throw_failure("examine", lock_path(dir));
  return range.l_type != F_UNLCK;
}

}  // namespace gatherd::os
