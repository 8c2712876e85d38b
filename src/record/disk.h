#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace gatherd::record {

/// A file that only grows. Its methods throw `Error`.
class GrowingFile {
 public:
  GrowingFile() = default;
  GrowingFile(const GrowingFile&) = delete;
  GrowingFile& operator=(const GrowingFile&) = delete;
  virtual ~GrowingFile() = default;

  [[nodiscard]] virtual std::uint64_t size() const = 0;
  [[nodiscard]] virtual std::string read(std::uint64_t offset, std::size_t size) const = 0;
  /// Whether its name now leads to another file, or to none.
  [[nodiscard]] virtual bool is_displaced() const = 0;
  /// Removes from `bytes` what it has written, which is a part of them if it throws.
  virtual void append(std::string& bytes) = 0;
  /// Returns once the content would outlast a loss of power.
  virtual void sync() = 0;
};

/// What the record needs of a file system. The simulation brings its own. Unless they say
/// otherwise, its methods throw `Error`.
class Disk {
 public:
  static Disk& real();

  Disk() = default;
  Disk(const Disk&) = delete;
  Disk& operator=(const Disk&) = delete;
  virtual ~Disk() = default;

  /// Creates it if there is none.
  virtual std::unique_ptr<GrowingFile> open(const std::string& path) = 0;
  /// Empty if there is no such file.
  virtual std::optional<std::string> read(const std::string& path) = 0;
  /// Readers see the old content or the new, also after a loss of power; the new once it returns.
  virtual void replace(const std::string& path, std::string_view content) = 0;
  /// The same for a file of which mostly the end changes. It writes little more than that end.
  virtual void revise(const std::string& path, std::string_view content) { replace(path, content); }
  /// Makes a file that holds this much room on the disk, as far as there is any. Never throws.
  virtual void reserve(const std::string& /*path*/, std::uint64_t /*bytes*/) {}
  /// Like `replace`, but the content goes into the room of such a file, which is then gone.
  virtual void replace_using(const std::string& /*reserve*/, const std::string& path,
                             std::string_view content) {
    replace(path, content);
  }
  /// Never throws.
  virtual void remove(const std::string& path) = 0;
};

}  // namespace gatherd::record
