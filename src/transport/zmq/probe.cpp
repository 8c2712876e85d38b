#include "transport/probe.h"

#include <netdb.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <memory>
#include <system_error>

#include "os/file.h"

namespace gatherd::transport {

Probe probe(const Address& address) {
  using namespace std::string_view_literals;
  // The signature and major version of ZMTP 3. The peer's greeting goes on to name its mechanism.
  constexpr std::string_view opening = "\xFF\0\0\0\0\0\0\0\0\x7F\3"sv;
  constexpr std::size_t mechanism_at = 12;
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  wanted.ai_flags = AI_NUMERICHOST;
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(),
                                    &wanted, &found)) {
    return {gai_strerror(error)};
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  const os::Descriptor peer(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const timeval limit{1, 0};
  for (const int option : {SO_SNDTIMEO, SO_RCVTIMEO})
    setsockopt(peer.get(), SOL_SOCKET, option, &limit, sizeof(limit));
  if (!peer || ::connect(peer.get(), found->ai_addr, found->ai_addrlen) != 0) {
    return {errno == EINPROGRESS ? "no answer; a firewall may be in the way"
                                 : std::generic_category().message(errno)};
  }
  std::array<char, 32> greeting{};
  send(peer.get(), opening.data(), opening.size(), MSG_NOSIGNAL);
  if (recv(peer.get(), greeting.data(), greeting.size(), MSG_WAITALL) != std::ssize(greeting) ||
      greeting[0] != opening[0]) {
    return {"something listens there, but does not greet as a chief would"};
  }
  return {.wants_token = std::string_view(greeting.data(), greeting.size())
                             .substr(mechanism_at)
                             .starts_with("CURVE")};
}

int try_unix_socket(const std::string& path) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  path.copy(static_cast<char*>(address.sun_path), longest_socket_path);
  const os::Descriptor peer(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (::connect(peer.get(), reinterpret_cast<sockaddr*>(&address), sizeof(address)) == 0) return 0;
  // Its backlog is full.
  return errno == EAGAIN ? 0 : errno;
}

bool is_in_private_directory(const std::string& path) {
  struct stat status{};
  return lstat(path.substr(0, path.rfind('/')).c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         status.st_uid == geteuid() && (status.st_mode & (S_IRWXG | S_IRWXO)) == 0;
}

}  // namespace gatherd::transport
