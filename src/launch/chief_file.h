#pragma once

#include <optional>
#include <string>
#include <vector>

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

  /// Empty if there is none. Throws `Error` unless this user owns it and nobody else can use it.
  static std::optional<ChiefFile> read(const std::string& dir);
  void write(const std::string& dir) const;
  static void remove(const std::string& dir);
};

}  // namespace gatherd::launch
