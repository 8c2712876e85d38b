#include "transport/local/lane_socket.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <sstream>

namespace gatherd::transport {
namespace {

constexpr int lane_version = 1;

using TwoDescriptors = std::array<int, 2>;

/// A message with room for two descriptors.
struct Envelope {
  explicit Envelope(std::string& text) : part{text.data(), text.size()} {
    message.msg_iov = &part;
    message.msg_iovlen = 1;
    message.msg_control = control.data();
    message.msg_controllen = control.size();
  }

  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(TwoDescriptors))> control{};
  iovec part;
  msghdr message{};
};

/// `use` is `bind` or `connect`.
template <class Use>
os::Descriptor socket_at(const std::string& name, Use use) {
  os::Descriptor made(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  const std::size_t length = name.copy(address.sun_path + 1, sizeof(address.sun_path) - 1);
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length);
  if (!made || use(made.get(), reinterpret_cast<const sockaddr*>(&address), size) != 0) return {};
  return made;
}

/// An abstract name has no permissions.
os::Descriptor if_of_this_user(os::Descriptor socket) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 || peer.uid != geteuid())
    return {};
  return socket;
}

}  // namespace

std::string LaneOffer::text() const {
  return fmt::format("{} {} {} {}", lane_version, socket_name, ticket, port);
}

std::optional<LaneOffer> LaneOffer::parse(const std::string& text) {
  LaneOffer offer;
  int version = 0;
  std::istringstream in(text);
  in.imbue(std::locale::classic());
  in >> version >> offer.socket_name >> offer.ticket >> offer.port;
  if (!in || version != lane_version || !offer.socket_name.starts_with("gatherd-"))
    return std::nullopt;
  return offer;
}

os::Descriptor listen_for_lanes(const std::string& name) {
  os::Descriptor socket = socket_at(name, bind);
  if (!socket || ::listen(socket.get(), 1024) != 0) return {};
  return socket;
}

os::Descriptor connect_lane(const std::string& name) {
  return if_of_this_user(socket_at(name, ::connect));
}

std::optional<os::Descriptor> accept_lane(const os::Descriptor& listening) {
  os::Descriptor socket(accept4(listening.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!socket) return std::nullopt;
  return if_of_this_user(std::move(socket));
}

bool hand_over(const os::Descriptor& socket, std::string ticket, const os::Descriptor& rings,
               const os::Descriptor& spool) {
  Envelope envelope(ticket);
  const TwoDescriptors descriptors = {rings.get(), spool.get()};
  cmsghdr* rights = CMSG_FIRSTHDR(&envelope.message);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(sizeof(descriptors));
  std::memcpy(CMSG_DATA(rights), descriptors.data(), sizeof(descriptors));
  return sendmsg(socket.get(), &envelope.message, MSG_NOSIGNAL) > 0;
}

std::optional<Handover> take_handover(const os::Descriptor& socket) {
  std::string ticket(128, '\0');
  Envelope envelope(ticket);
  const ssize_t size = recvmsg(socket.get(), &envelope.message, MSG_CMSG_CLOEXEC);
  if (size < 0 && (errno == EAGAIN || errno == EINTR)) return std::nullopt;
  const cmsghdr* rights = size < 0 ? nullptr : CMSG_FIRSTHDR(&envelope.message);
  if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) return Handover{};
  TwoDescriptors descriptors = {-1, -1};
  std::memcpy(descriptors.data(), CMSG_DATA(rights),
              std::min(sizeof(descriptors), rights->cmsg_len - CMSG_LEN(0)));
  ticket.resize(static_cast<std::size_t>(size));
  return Handover{ticket, os::Descriptor(descriptors[0]), os::Descriptor(descriptors[1])};
}

void send_wake_up(const os::Descriptor& socket) { send(socket.get(), "!", 1, MSG_NOSIGNAL); }

bool take_wake_up(const os::Descriptor& socket) {
  char byte = 0;
  const ssize_t size = recv(socket.get(), &byte, 1, 0);
  return size > 0 || (size < 0 && (errno == EAGAIN || errno == EINTR));
}

bool has_hung_up(const os::Descriptor& socket) {
  pollfd source{socket.get(), POLLRDHUP, 0};
  return poll(&source, 1, 0) > 0;
}

}  // namespace gatherd::transport
