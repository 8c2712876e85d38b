#pragma once

#include <optional>
#include <string>

#include "launch/service.h"
#include "transport/address.h"

namespace gatherd::relay {

struct Options {
  /// Its parent is at this address, or else it is the chief of this directory.
  std::string address{};
  std::string dir{};
  std::optional<transport::Address> bind{};
  bool insecure = false;
  bool shared_memory = true;
  /// Set for one that a rank has started: where the ranks of the host find it. It then stops when
  /// they have gone, and the chief may give it another parent, or children.
  std::string home{};
  /// Hears what its user should know.
  std::function<void(std::string_view level, const std::string& text)> report{};
};

/// Relays until told to stop. Throws `Error`, and `launch::DirectoryInUse` if another has `home`.
void serve(const Options& options, const launch::Hooks& hooks);

}  // namespace gatherd::relay
