#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/relay_use.h"
#include "proto/messages.h"

namespace gatherd::launch {

/// `chief.json`, by which a run directory's chief tells workers how to reach it.
struct ChiefFile {
  proto::Process process{};
  /// The private Unix socket.
  std::string local_address{};
  /// What `--bind` gave, if anything.
  std::string address{};
  std::string token{};
  /// Other ways to name the host in `address`, if it listens on all its interfaces.
  std::vector<std::string> host_numbers{};
  bool exits_with_job = false;
  /// Others may be able to read or change it, as on a mount that forces modes and owners. It then
  /// has no token, and its addresses need proof.
  bool is_public = false;
  core::RelayUse relays = core::RelayUse::off;

  /// Empty if there is none. Throws `Error` for one that was made private and is so no longer.
  static std::optional<ChiefFile> read(const std::string& dir);
  /// Leaves the token out, and sets `is_public`, if the file system cannot keep a secret.
  void write(const std::string& dir);
  static bool exists(const std::string& dir);
  static void remove(const std::string& dir);
};

}  // namespace gatherd::launch
