#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gatherd::transport {

/// `tcp://HOST:PORT`, `HOST:PORT` or `ipc://PATH`. An IPv6 host stands in brackets.
struct Address {
  bool is_tcp = false;
  /// The path, if it is not TCP.
  std::string host{};
  int port = 0;

  /// Throws `InvalidArgument`.
  static Address parse(std::string_view text);

  [[nodiscard]] std::string text() const;

  /// With the host as a number, or empty if it has none. libzmq cannot bind a name, and would
  /// retry a wrong one in silence. May wait for a name server.
  [[nodiscard]] std::optional<Address> resolved() const;

  [[nodiscard]] bool is_wildcard() const { return host == "0.0.0.0" || host == "::"; }
  [[nodiscard]] bool is_loopback() const {
    return host == "localhost" || host == "::1" || host.starts_with("127.");
  }
  [[nodiscard]] bool is_ipv6() const { return is_tcp && host.find(':') != std::string::npos; }

  friend bool operator==(const Address&, const Address&) = default;
};

/// The numbers of this host's interfaces that another host may be able to reach.
std::vector<std::string> own_host_numbers(bool with_ipv6);

/// The number of the interface by which this host reaches a numeric address. It sends nothing.
std::optional<std::string> own_host_towards(const Address& address);

inline constexpr std::size_t longest_socket_path = 107;

}  // namespace gatherd::transport
