#include "transport/address.h"

#include <fmt/format.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <array>
#include <charconv>
#include <memory>

#include "base/text.h"
#include "gatherd/error.h"
#include "os/file.h"

namespace gatherd::transport {
namespace {

std::optional<std::string> number_of(const sockaddr& address) {
  const socklen_t size = address.sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  std::array<char, NI_MAXHOST> number{};
  if (getnameinfo(&address, size, number.data(), number.size(), nullptr, 0, NI_NUMERICHOST) != 0)
    return std::nullopt;
  return number.data();
}

}  // namespace

Address Address::parse(std::string_view text) {
  const auto reject = [&](std::string_view why) {
    return InvalidArgument(fmt::format("{} is not an address: {}", quote(text), why));
  };
  constexpr std::size_t scheme_size = 6;
  if (text.starts_with("ipc://")) {
    const std::string_view path = text.substr(scheme_size);
    if (path.empty() || path.size() > longest_socket_path) {
      throw reject(fmt::format("a socket's path has 1 to {} bytes", longest_socket_path));
    }
    return {.is_tcp = false, .host = std::string(path)};
  }
  const std::string_view rest = text.starts_with("tcp://") ? text.substr(scheme_size) : text;
  const std::size_t colon = rest.rfind(':');
  if (colon == std::string_view::npos || colon == 0 || rest.find('/') != std::string_view::npos) {
    throw reject("write tcp://HOST:PORT or ipc://PATH");
  }
  std::string_view host = rest.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  Address address{.is_tcp = true, .host = host == "*" ? "0.0.0.0" : std::string(host)};
  const std::string_view port = rest.substr(colon + 1);
  const auto [end, error] = std::from_chars(port.data(), port.data() + port.size(), address.port);
  const bool is_number = error == std::errc() && end == port.data() + port.size();
  if (port != "*" && (!is_number || address.port < 0 || address.port > 65535)) {
    throw reject("the port must be a number up to 65535");
  }
  return address;
}

std::string Address::text() const {
  if (!is_tcp) return "ipc://" + host;
  return is_ipv6() ? fmt::format("tcp://[{}]:{}", host, port)
                   : fmt::format("tcp://{}:{}", host, port);
}

std::optional<Address> Address::resolved() const {
  if (!is_tcp) return *this;
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, &wanted, &found) != 0) return std::nullopt;
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  // Chief and workers must pick the same family, so IPv4 always wins.
  const addrinfo* best = found;
  while (best != nullptr && best->ai_family != AF_INET) best = best->ai_next;
  if (best == nullptr) best = found;
  const auto number = number_of(*best->ai_addr);
  if (!number) return std::nullopt;
  return Address{.is_tcp = true, .host = *number, .port = port};
}

std::vector<std::string> own_host_numbers(bool with_ipv6) {
  constexpr std::size_t most = 8;
  std::vector<std::string> numbers;
  ifaddrs* found = nullptr;
  if (getifaddrs(&found) != 0) return numbers;
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(found, freeifaddrs);
  for (const ifaddrs* one = found; one != nullptr && numbers.size() < most; one = one->ifa_next) {
    if (one->ifa_addr == nullptr || (one->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP) continue;
    const auto number =
        one->ifa_addr->sa_family == AF_INET || with_ipv6 ? number_of(*one->ifa_addr) : std::nullopt;
    // A link-local number means nothing without this host's name for the interface.
    if (number && number->find('%') == std::string::npos) numbers.push_back(*number);
  }
  return numbers;
}

std::optional<std::string> own_host_towards(const Address& address) {
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_DGRAM;
  wanted.ai_flags = AI_NUMERICHOST;
  addrinfo* found = nullptr;
  if (!address.is_tcp ||
      getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &wanted, &found) != 0)
    return std::nullopt;
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  const os::Descriptor probe(socket(found->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (::connect(probe.get(), found->ai_addr, found->ai_addrlen) != 0 ||
      getsockname(probe.get(), found->ai_addr, &found->ai_addrlen) != 0)
    return std::nullopt;
  return number_of(*found->ai_addr);
}

}  // namespace gatherd::transport
