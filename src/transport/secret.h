#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace gatherd::transport {

inline constexpr std::size_t shortest_token = 32;

/// From the system's random source, with two digits per byte.
std::string random_hex(std::size_t bytes);

inline std::string make_token() { return random_hex(32); }

/// Returns the token without the white space around it. Throws `InvalidArgument` if it is short.
std::string checked_token(std::string_view token);

/// CURVE keys of 32 bytes each.
struct KeyPair {
  std::string public_key;
  std::string secret_key;
};

/// On the wire, `role` is "chief" or "worker".
KeyPair derive_keys(std::string_view token, std::string_view role);

}  // namespace gatherd::transport
