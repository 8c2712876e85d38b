#pragma once

#include <span>

#include "os/file.h"

/// Memory with no name, which another process gets as a descriptor. Nothing here throws, as its
/// users can do without it.
namespace gatherd::os {

/// Nobody can shrink it, which would end with SIGBUS for whoever has it mapped. Not open on
/// failure.
Descriptor make_shared_memory();
/// Whether a descriptor from another process is of that kind, and at least that large.
bool is_shared_memory(const Descriptor& memory, std::size_t size);

/// Sets the pages aside, so that using them cannot fail.
bool reserve(const Descriptor& memory, std::size_t offset, std::size_t size);
void give_back(const Descriptor& memory, std::size_t offset, std::size_t size);

/// A forked child does not inherit it.
class Mapping {
 public:
  Mapping() = default;
  /// Empty on failure.
  Mapping(const Descriptor& memory, std::size_t offset, std::size_t size);
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  /// Reserves the pages first.
  static Mapping of_new(const Descriptor& memory, std::size_t offset, std::size_t size);

  [[nodiscard]] std::span<char> bytes() const { return bytes_; }
  explicit operator bool() const { return !bytes_.empty(); }

 private:
  std::span<char> bytes_;
};

}  // namespace gatherd::os
