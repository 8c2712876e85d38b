#include "record/disk.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>

#include "gatherd/error.h"
#include "os/file.h"
#include "proto/wire_limits.h"

namespace gatherd::record {
namespace {

class RealFile final : public GrowingFile {
 public:
  explicit RealFile(std::string path)
      : path_(std::move(path)), file_(os::open_file(path_, O_RDWR | O_CREAT | O_APPEND)) {}

  [[nodiscard]] std::uint64_t size() const override { return os::size_of(file_); }
  [[nodiscard]] std::string read(std::uint64_t offset, std::size_t size) const override {
    return os::read_at(file_, offset, size);
  }

  [[nodiscard]] bool is_displaced() const override { return !os::is_named(file_, path_); }

  void append(std::string& bytes) override {
    bytes.erase(0, os::write_fully(file_.get(), bytes));
    if (!bytes.empty()) os::throw_failure("write", path_);
  }

  void sync() override {
    const std::uint64_t end = size();
    if (os::sync(file_)) {
      synced_ = end;
      return;
    }
    const std::string failure = os::failure_text("sync", path_);
    write_again(end);
    throw Error(failure);
  }

 private:
  /// Linux gives up on the pages of a failed sync, and the next one would succeed without them.
  void write_again(std::uint64_t end) const {
    const os::Descriptor again = os::open_file(path_, O_WRONLY);
    if (os::identity_of(again) != os::identity_of(file_) ||
        lseek(again.get(), static_cast<off_t>(synced_), SEEK_SET) < 0) {
      return;
    }
    for (std::uint64_t at = synced_; at < end; at += limits::mib)
      os::write_fully(again.get(), read(at, std::min<std::uint64_t>(end - at, limits::mib)));
  }

  std::string path_;
  os::Descriptor file_;
  std::uint64_t synced_ = os::size_of(file_);
};

class RealDisk final : public Disk {
 public:
  std::unique_ptr<GrowingFile> open(const std::string& path) override {
    return std::make_unique<RealFile>(path);
  }
  std::optional<std::string> read(const std::string& path) override {
    return os::read_file(path, 1024 * limits::mib);
  }
  void replace(const std::string& path, std::string_view content) override {
    os::replace_file_for_good(path, content);
  }
  void revise(const std::string& path, std::string_view content) override {
    os::revise_file_for_good(path, content);
  }
  void reserve(const std::string& path, std::uint64_t bytes) override {
    const os::Descriptor file(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    if (file) posix_fallocate(file.get(), 0, static_cast<off_t>(bytes));
  }
  // The room is never let go of, since whatever has filled the disk would take it at once.
  void replace_using(const std::string& reserve, const std::string& path,
                     std::string_view content) override {
    const os::Descriptor file = os::open_file(reserve, O_WRONLY | O_CREAT);
    if (os::write_fully(file.get(), content) != content.size() ||
        ftruncate(file.get(), std::ssize(content)) != 0 || !os::sync(file) ||
        std::rename(reserve.c_str(), path.c_str()) != 0)
      os::throw_failure("write", path);
  }
  void remove(const std::string& path) override { unlink(path.c_str()); }
};

}  // namespace

Disk& Disk::real() {
  static Disk& disk = *new RealDisk;  // Never destroyed: threads may still read during exit.
  return disk;
}

}  // namespace gatherd::record
