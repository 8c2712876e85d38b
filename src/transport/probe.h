#pragma once

#include <string>

#include "transport/address.h"

namespace gatherd::transport {

struct Probe {
  /// Why no ZeroMQ socket greeted, such as "Connection refused". Empty if one did.
  std::string problem{};
  bool wants_token = false;
};

/// Reads the greeting at a numeric TCP address, for up to 2 s. libzmq would not tell why it cannot
/// connect, and mistakes a proxy with nothing behind it for a peer that has refused the token.
Probe probe(const Address& address);

/// 0 if something listens there, and else `errno`. The file of another host's socket refuses.
int try_unix_socket(const std::string& path);

/// Whether only this user can have put it there.
bool is_in_private_directory(const std::string& path);

}  // namespace gatherd::transport
