#include "transport/zmq/router.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <vector>

#include "base/text.h"
#include "os/file.h"
#include "os/process.h"
#include "proto/wire_limits.h"
#include "transport/probe.h"
#include "transport/secret.h"
#include "transport/zmq/frames.h"
#include "transport/zmq/rejections.h"

namespace gatherd::transport {
namespace {

constexpr std::string_view directory_pattern = "/gatherd-XXXXXX";
constexpr std::string_view socket_name = "/chief.sock";
constexpr const char* private_domain = "private";

/// In a directory that only its owner can enter. The run directory's path may be too long.
class PrivateSocketPath {
 public:
  PrivateSocketPath() {
    std::string base = os::variable("TMPDIR").value_or("");
    if (!base.starts_with('/') || access(base.c_str(), W_OK) != 0 ||
        base.size() + directory_pattern.size() + socket_name.size() > longest_socket_path) {
      base = "/tmp";
    }
    std::string directory = base.append(directory_pattern);
    if (mkdtemp(directory.data()) == nullptr) os::throw_failure("create", directory);
    address_.host = directory.append(socket_name);
  }
  PrivateSocketPath(const PrivateSocketPath&) = delete;
  PrivateSocketPath& operator=(const PrivateSocketPath&) = delete;
  ~PrivateSocketPath() { remove_private_socket(address_.host); }

  [[nodiscard]] const Address& address() const { return address_; }

  /// True if a cleaner has removed the socket, and the path is ready to be bound again.
  [[nodiscard]] bool needs_binding() const {
    const std::string& path = address_.host;
    if (access(path.c_str(), F_OK) == 0 || errno != ENOENT) return false;
    const std::filesystem::path directory = std::filesystem::path(path).parent_path();
    std::error_code ignored;
    std::filesystem::create_directories(directory.parent_path(), ignored);
    mkdir(directory.c_str(), S_IRWXU);
    return is_in_private_directory(path);
  }

 private:
  Address address_;
};

/// libzmq would delete whatever is at the path.
void require_unused(const std::string& path) {
  struct stat status{};
  if (lstat(path.c_str(), &status) != 0) return;
  if (!S_ISSOCK(status.st_mode) || try_unix_socket(path) != ECONNREFUSED) {
    throw Error(fmt::format("cannot bind {}: something else is there", quote(path)));
  }
}

void set_options(zmq::socket_t& router) {
  router.set(zmq::sockopt::linger, 500);
  router.set(zmq::sockopt::router_mandatory, true);
  router.set(zmq::sockopt::maxmsgsize, static_cast<std::int64_t>(limits::frame_bytes));
  router.set(zmq::sockopt::rcvhwm, 64);
  router.set(zmq::sockopt::sndhwm, 8 * static_cast<int>(limits::groups_per_rank));
  router.set(zmq::sockopt::backlog, 4096);
  router.set(zmq::sockopt::tcp_keepalive, 1);
}

}  // namespace

struct Router::Sockets {
  PrivateSocketPath private_path;
  zmq::context_t context;
  zmq::socket_t router{context, zmq::socket_type::router};
  zmq::socket_t authenticator;
  RejectionCounter rejections{context, router};
  std::string worker_key;
  std::optional<Address> bound;
  std::chrono::steady_clock::time_point next_look{};

  void keep_private_socket() try {
    if (os::now() < next_look) return;
    next_look = os::now() + std::chrono::milliseconds(500);
    if (!private_path.needs_binding()) return;
    if (authenticator) {
      // The TCP endpoint keeps its options. A domain cannot be unset, only changed.
      router.set(zmq::sockopt::curve_server, false);
      router.set(zmq::sockopt::zap_domain, private_domain);
    }
    router.bind(private_path.address().text());
  } catch (const zmq::error_t& error) {
    os::warn(fmt::format("cannot make the chief's socket again: {}", error.what()));
  }

  /// Applies to the endpoints bound after it.
  void require_token(const std::string& token) {
    authenticator = zmq::socket_t(context, zmq::socket_type::rep);
    authenticator.set(zmq::sockopt::linger, 0);
    authenticator.bind("inproc://zeromq.zap.01");
    worker_key = derive_keys(token, "worker").public_key;
    router.set(zmq::sockopt::curve_server, true);
    router.set(zmq::sockopt::curve_secretkey, derive_keys(token, "chief").secret_key);
    router.set(zmq::sockopt::zap_domain, "gatherd");
  }

  void bind(const Address& address, const std::string& token) {
    const auto resolved = address.resolved();
    if (!resolved)
      throw Error(fmt::format("cannot bind: no host is named {}", quote(address.host)));
    Address& actual = bound.emplace(address);
    if (address.is_tcp && !token.empty()) require_token(token);
    if (!address.is_tcp) require_unused(address.host);
    router.set(zmq::sockopt::ipv6, resolved->is_ipv6());
    router.bind(resolved->text());
    if (address.is_tcp) {
      actual.port = Address::parse(router.get(zmq::sockopt::last_endpoint)).port;
    } else {
      chmod(address.host.c_str(), S_IRUSR | S_IWUSR);
    }
  }

  /// CURVE alone would admit any client that knows the chief's public key.
  void authenticate() {
    constexpr std::size_t request_id = 1;
    constexpr std::size_t domain = 2;
    constexpr std::size_t client_key = 6;
    std::vector<zmq::message_t> request;
    while (auto part = try_receive(authenticator)) {
      if (request.emplace_back(std::move(*part)).more()) continue;
      const bool known = request.size() > client_key
                             ? request[client_key].to_string_view() == worker_key
                             : request.at(domain).to_string_view() == private_domain;
      const std::array<std::string_view, 6> reply = {
          "1.0", request.at(request_id).to_string_view(), known ? "200" : "400", "", "", ""};
      for (const std::string_view& field : reply) {
        try_send(authenticator, {field.data(), field.size()},
                 &field == &reply.back() ? 0 : ZMQ_SNDMORE);
      }
      request.clear();
    }
  }
};

Router::Router(const ListenOptions& options) try : sockets_(std::make_unique<Sockets>()) {
  set_options(sockets_->router);
  sockets_->router.bind(private_address().text());
  if (options.bind) sockets_->bind(*options.bind, options.token);
} catch (const zmq::error_t& error) {
  throw Error(fmt::format("cannot bind {}: {}",
                          options.bind ? printable(options.bind->text()) : "a Unix socket",
                          error.what()));
}

Router::~Router() = default;

const Address& Router::private_address() const { return sockets_->private_path.address(); }
const std::optional<Address>& Router::bound_address() const { return sockets_->bound; }

std::optional<Router::Incoming> Router::receive() {
  const auto peer = try_receive(sockets_->router);
  if (!peer) {
    sockets_->rejections.note_empty_socket();
    return std::nullopt;
  }
  Incoming incoming{peer->to_string(), {}};
  auto part = try_receive(sockets_->router);
  if (part) sockets_->rejections.note_message(incoming.peer, *part);
  if (part && !part->more()) {
    incoming.frame = to_bytes(std::move(*part));
  } else {
    while (part && part->more()) part = try_receive(sockets_->router);
  }
  return incoming;
}

void Router::send(const std::string& peer, const Bytes& frame) {
  if (try_send(sockets_->router, {peer.data(), peer.size()}, ZMQ_SNDMORE)) {
    try_send(sockets_->router, to_message(frame));
  }
}

bool Router::wait(std::chrono::milliseconds timeout, int other_descriptor) {
  // zmq_poll would ask each socket for its state before and after, with a system call each time.
  std::array<pollfd, 3> sources = {
      {{sockets_->router.get(zmq::sockopt::fd), POLLIN, 0},
       {other_descriptor, POLLIN, 0},
       {sockets_->authenticator ? sockets_->authenticator.get(zmq::sockopt::fd) : -1, POLLIN, 0}}};
  poll(sources.data(), sources.size(), static_cast<int>(timeout.count()));
  if (sources[2].revents != 0) sockets_->authenticate();
  return sources[1].revents != 0;
}

Router::Rejections Router::check_connections() {
  if (sockets_->authenticator) sockets_->authenticate();
  sockets_->keep_private_socket();
  return sockets_->rejections.take();
}

void remove_private_socket(const std::string& path) {
  if (!path.ends_with(socket_name)) return;
  struct stat status{};
  if (lstat(path.c_str(), &status) == 0 && S_ISSOCK(status.st_mode)) unlink(path.c_str());
  rmdir(path.substr(0, path.size() - socket_name.size()).c_str());
}

}  // namespace gatherd::transport
