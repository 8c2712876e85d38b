#include "os/file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>

#include "base/text.h"
#include "gatherd/error.h"
#include "os/directory.h"
#include "os/process.h"

namespace gatherd::os {
namespace {

struct stat examine(const Descriptor& file) {
  struct stat status{};
  if (fstat(file.get(), &status) != 0) throw_failure("examine a file", "");
  return status;
}

void write_and_rename(const std::string& path, std::string_view content, mode_t mode, bool synced) {
  const std::string temporary = path + ".new";
  ::unlink(temporary.c_str());
  const Descriptor file = open_file(temporary, O_WRONLY | O_CREAT | O_EXCL, mode);
  if (write_fully(file.get(), content) != content.size() || (synced && !sync(file)) ||
      ::rename(temporary.c_str(), path.c_str()) != 0) {
    const std::string failure = failure_text("write", path);
    ::unlink(temporary.c_str());
    throw Error(failure);
  }
}

void sync_directory_of(const std::string& path) {
  const std::string parent = std::filesystem::path(absolute_path(path)).parent_path();
  const Descriptor directory(::open(parent.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (directory && !sync(directory)) throw_failure("sync", parent);
}

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

Pipe Pipe::open() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw_failure("make a pipe", "");
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

Doorbell::Doorbell() : event_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!event_) throw_failure("make an event descriptor", "");
}

void Doorbell::ring() const { eventfd_write(event_.get(), 1); }

void Doorbell::silence() const {
  eventfd_t rings = 0;
  eventfd_read(event_.get(), &rings);
}

bool Doorbell::wait_with(int other, std::chrono::nanoseconds timeout) const {
  std::array<pollfd, 2> sources = {{{descriptor(), POLLIN, 0}, {other, POLLIN, 0}}};
  const auto milliseconds = std::chrono::ceil<std::chrono::milliseconds>(timeout).count();
  poll(sources.data(), sources.size(), static_cast<int>(std::max<std::int64_t>(milliseconds, 0)));
  if (sources[0].revents != 0) silence();
  return sources[0].revents != 0;
}

std::string failure_text(std::string_view action, std::string_view path) {
  const std::string cause = std::generic_category().message(errno);
  if (path.empty()) return fmt::format("cannot {}: {}", action, cause);
  return fmt::format("cannot {} \"{}\": {}", action, printable(PinnedDirectory::shown(path)),
                     cause);
}

void throw_failure(std::string_view action, std::string_view path) {
  throw Error(failure_text(action, path));
}

Descriptor open_file(const std::string& path, int flags, mode_t mode) {
  Descriptor file(::open(path.c_str(), flags | O_CLOEXEC, mode));
  if (!file) throw_failure("open", path);
  return file;
}

Descriptor open_if_present(const std::string& path) {
  Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file && errno != ENOENT) throw_failure("open", path);
  return file;
}

std::uint64_t size_of(const Descriptor& file) {
  return static_cast<std::uint64_t>(examine(file).st_size);
}

std::uint64_t identity_of(const Descriptor& file) { return examine(file).st_ino; }

bool is_named(const Descriptor& file, const std::string& path) {
  struct stat named{};
  if (stat(path.c_str(), &named) != 0) return errno != ENOENT;
  return named.st_ino == identity_of(file);
}

Descriptor temporary_file() {
  std::string path = variable("TMPDIR").value_or("/tmp") + "/gatherd-XXXXXX";
  Descriptor file(mkostemp(path.data(), O_CLOEXEC));
  if (!file) throw_failure("create", path);
  ::unlink(path.c_str());
  return file;
}

std::string read_at(const Descriptor& file, std::uint64_t offset, std::size_t size) {
  std::string bytes(size, '\0');
  std::size_t done = 0;
  while (done < size) {
    const ssize_t got =
        pread(file.get(), bytes.data() + done, size - done, static_cast<off_t>(offset + done));
    if (got == 0) break;
    if (got < 0 && errno != EINTR) throw_failure("read a file", "");
    if (got > 0) done += static_cast<std::size_t>(got);
  }
  bytes.resize(done);
  return bytes;
}

std::optional<std::string> read_file(const std::string& path, std::size_t max_bytes) {
  const Descriptor file = open_if_present(path);
  if (!file) return std::nullopt;
  std::string content;
  std::array<char, 16384> buffer{};
  while (content.size() <= max_bytes) {
    const ssize_t got = ::read(file.get(), buffer.data(), buffer.size());
    if (got == 0) return content;
    if (got < 0 && errno != EINTR) throw_failure("read", path);
    if (got > 0) content.append(buffer.data(), static_cast<std::size_t>(got));
  }
  throw Error(fmt::format("\"{}\" is over the limit of {} bytes", printable(path), max_bytes));
}

std::size_t write_fully(int descriptor, std::string_view bytes) {
  std::size_t done = 0;
  while (done < bytes.size()) {
    const ssize_t wrote = ::write(descriptor, bytes.data() + done, bytes.size() - done);
    if (wrote >= 0) {
      done += static_cast<std::size_t>(wrote);
    } else if (errno == EAGAIN) {
      pollfd writable{descriptor, POLLOUT, 0};
      ::poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      break;
    }
  }
  return done;
}

void replace_file(const std::string& path, std::string_view content, mode_t mode) {
  write_and_rename(path, content, mode, false);
}

void replace_file_for_good(const std::string& path, std::string_view content) {
  write_and_rename(path, content, 0666, true);
  sync_directory_of(path);
}

void revise_file_for_good(const std::string& path, std::string_view content) {
  constexpr std::size_t small_bytes = 16384;
  if (content.size() <= small_bytes) return replace_file_for_good(path, content);
  const std::string spare = path + ".spare";
  Descriptor file = open_file(spare, O_RDWR | O_CREAT);
  // A backup made of hard links must not change.
  if (examine(file).st_nlink > 1) {
    ::unlink(spare.c_str());
    file = open_file(spare, O_RDWR | O_CREAT | O_EXCL);
  }
  std::size_t same = 0;
  while (same + small_bytes < content.size() &&
         read_at(file, same, small_bytes) == content.substr(same, small_bytes))
    same += small_bytes;
  const std::string_view end = content.substr(same);
  const std::string outgoing = path + ".new";
  ::unlink(outgoing.c_str());
  if (lseek(file.get(), static_cast<off_t>(same), SEEK_SET) < 0 ||
      write_fully(file.get(), end) != end.size() ||
      ftruncate(file.get(), std::ssize(content)) != 0 || !sync(file)) {
    const std::string failure = failure_text("write", path);
    ::unlink(spare.c_str());
    throw Error(failure);
  }
  // Where there are no hard links there is no spare, and the next call writes everything.
  const bool keeps_old = ::link(path.c_str(), outgoing.c_str()) == 0;
  if (::rename(spare.c_str(), path.c_str()) != 0) throw_failure("write", path);
  sync_directory_of(path);
  if (keeps_old) static_cast<void>(::rename(outgoing.c_str(), spare.c_str()));
}

bool sync(const Descriptor& file) {
  return fdatasync(file.get()) == 0 || errno == EINVAL || errno == ENOTSUP || errno == ENOSYS;
}

void make_directories(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  errno = error.value();
  if (error) throw_failure("create the directory", path);
}

std::string real_path(const std::string& path) {
  std::error_code error;
  const std::string real = std::filesystem::canonical(path, error);
  return error ? path : real;
}

std::string absolute_path(const std::string& path) {
  std::error_code error;
  std::string absolute = std::filesystem::absolute(path, error);
  errno = error.value();
  if (error) throw_failure("find", path);
  while (absolute.size() > 1 && absolute.ends_with('/')) absolute.pop_back();
  return absolute;
}

}  // namespace gatherd::os
