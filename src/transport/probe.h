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
/// connect, and takes a proxy with nothing behind it for a peer that has refused the token.
Probe probe(const Address& address);

}  // namespace gatherd::transport
