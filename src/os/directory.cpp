#include "os/directory.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

namespace gatherd::os {
namespace {

constexpr std::string_view own_descriptors = "/proc/self/fd/";

}  // namespace

PinnedDirectory::PinnedDirectory(std::string path)
    : first_name_(std::move(path)),
      directory_(open_file(first_name_, O_PATH | O_DIRECTORY)),
      pin_(std::string(own_descriptors) + std::to_string(directory_.get())) {
  if (access(pin_.c_str(), F_OK) != 0) pin_ = first_name_;
}

std::string PinnedDirectory::name() const {
  if (is_named(directory_, first_name_)) return first_name_;
  const std::string moved_to = real_path(pin_);
  return moved_to != pin_ ? moved_to : first_name_;
}

std::string PinnedDirectory::shown(std::string_view path) {
  if (!path.starts_with(own_descriptors)) return std::string(path);
  const std::string_view pin = path.substr(0, path.find('/', own_descriptors.size()));
  std::error_code error;
  const std::string name = std::filesystem::read_symlink(pin, error);
  return std::string(error ? pin : name).append(path.substr(pin.size()));
}

void refresh_directory(const std::string& dir) {
  // Opening a directory revalidates it. If it seems to be missing itself, its parent must be.
  for (std::filesystem::path path = absolute_path(dir);; path = path.parent_path()) {
    const Descriptor directory(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (directory || !path.has_relative_path()) return;
  }
}

}  // namespace gatherd::os
