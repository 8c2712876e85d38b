#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

/// Thin wrappers over system calls. Unless they say otherwise, they throw `Error` naming the path.
namespace gatherd::os {

class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  [[nodiscard]] int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

struct Pipe {
  Descriptor read_end;
  Descriptor write_end;

  static Pipe open();
};

/// Lets one thread wake another that polls `descriptor()`.
class Doorbell {
 public:
  Doorbell();

  void ring() const;
  void silence() const;
  /// Until it rings, a signal arrives, or `other` can be read, unless that is -1. True if it rang,
  /// and then it is silenced.
  [[nodiscard]] bool wait_with(int other, std::chrono::nanoseconds timeout) const;
  [[nodiscard]] int descriptor() const { return event_.get(); }

 private:
  Descriptor event_;
};

/// Such as `cannot open "x": Permission denied`, from `errno`.
std::string failure_text(std::string_view action, std::string_view path);
[[noreturn]] void throw_failure(std::string_view action, std::string_view path);

Descriptor open_file(const std::string& path, int flags, mode_t mode = 0666);
/// Not open if there is no such file.
Descriptor open_if_present(const std::string& path);

std::uint64_t size_of(const Descriptor& file);

/// Tells a file from others in its directory, whatever it is renamed to.
std::uint64_t identity_of(const Descriptor& file);

/// Whether `path` leads to this file. True also if that cannot be told just now.
bool is_named(const Descriptor& file, const std::string& path);

/// Has no name, and lies in `TMPDIR`.
Descriptor temporary_file();

/// Fewer bytes only at the end of the file.
std::string read_at(const Descriptor& file, std::uint64_t offset, std::size_t size);
/// Empty if there is no such file.
std::optional<std::string> read_file(const std::string& path, std::size_t max_bytes);

/// Returns how much was written. If that is not all, `errno` says why.
std::size_t write_fully(int descriptor, std::string_view bytes);

/// Readers see the old content or the new, never a part.
void replace_file(const std::string& path, std::string_view content, mode_t mode = 0666);

/// The same, and the new content outlasts a loss of power.
void replace_file_for_good(const std::string& path, std::string_view content);

/// The same for a file of which mostly the end changes. A large one takes turns with a spare copy,
/// `PATH.spare`, of which only what differs is written.
void revise_file_for_good(const std::string& path, std::string_view content);

/// False, and `errno` says why, if the disk may lack some of the file. True where the file system
/// has no way to tell.
bool sync(const Descriptor& file);

void make_directories(const std::string& path);
/// With no links in it. Unchanged if it leads nowhere.
std::string real_path(const std::string& path);
std::string absolute_path(const std::string& path);

}  // namespace gatherd::os
