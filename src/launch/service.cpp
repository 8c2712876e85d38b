#include "launch/service.h"

#include <fmt/format.h>

#include "base/text.h"
#include "launch/chief_file.h"
#include "os/chief_lock.h"
#include "transport/listener.h"

namespace gatherd::launch {
namespace {

std::optional<ChiefFile> chief_file_if_trusted(const std::string& dir) {
  try {
    return ChiefFile::read(dir);
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

os::Descriptor claim(const std::string& dir) {
  os::make_directories(dir);
  os::Descriptor lock = os::try_chief_lock(dir);
  const auto previous = chief_file_if_trusted(dir);
  if (!lock) {
    const std::string holder =
        previous
            ? fmt::format(" ({}, pid {})", printable(previous->process.host), previous->process.pid)
            : "";
    throw DirectoryInUse(fmt::format("another chief{} serves \"{}\"", holder, printable(dir)));
  }
  ChiefFile::remove(dir);
  if (previous && previous->local_address.starts_with("ipc://")) {
    transport::remove_private_socket(transport::Address::parse(previous->local_address).host);
  }
  return lock;
}

}  // namespace gatherd::launch
