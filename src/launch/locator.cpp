#include "launch/locator.h"

#include <fmt/format.h>

#include "launch/default_directory.h"
#include "os/chief_lock.h"
#include "os/process.h"

namespace gatherd::launch {
namespace {

using namespace std::chrono_literals;

std::optional<transport::Address> master_address(int port) {
  auto host = os::variable("MASTER_ADDR");
  if (!host) return std::nullopt;
  return transport::Address::parse(fmt::format("tcp://{}:{}", *host, port));
}

std::optional<transport::Address> meeting_point_of(const Placement& placement) {
  constexpr int default_port = 29650;
  if (placement.spread == Placement::Spread::one_host || !os::variable("GATHERD_TOKEN"))
    return std::nullopt;
  const int port = integer_variable("GATHERD_PORT").value_or(default_port);
  if (port < 1 || port > 65535)
    throw InvalidArgument(fmt::format("GATHERD_PORT is {}, and must be from 1 to 65535", port));
  return master_address(port);
}

bool may_span_hosts(const Placement& placement) {
  if (placement.spread != Placement::Spread::unknown)
    return placement.spread == Placement::Spread::several_hosts;
  const auto master = master_address(0);
  return master && !master->is_loopback();
}

/// On every interface: a host's own name often resolves to loopback there, and the number that
/// others use may be translated.
std::string listening_address(const transport::Address& reached_at) {
  if (reached_at.is_loopback()) return reached_at.text();
  const bool ipv6 = reached_at.resolved().value_or(reached_at).is_ipv6();
  return transport::Address{
      .is_tcp = true, .host = ipv6 ? "::" : "0.0.0.0", .port = reached_at.port}
      .text();
}

bool has_standalone_chief(const std::string& dir) {
  const auto file = !dir.empty() && os::has_chief(dir) ? ChiefFile::read(dir) : std::nullopt;
  return file && !file->exits_with_job;
}

}  // namespace

Locator::Locator(const ConnectOptions& options, const Placement& placement,
                 const std::string& installed_program, const std::string& meeting_point) {
  const std::string address =
      options.address.empty() ? os::variable("GATHERD_ADDRESS").value_or("") : options.address;
  if (!address.empty()) {
    address_ = chief_address(address);
    return;
  }
  std::string dir = options.dir.empty() ? os::variable("GATHERD_DIR").value_or("") : options.dir;
  if (dir.find('\0') != std::string::npos) throw InvalidArgument("dir has a NUL character");
  const auto meeting =
      meeting_point.empty() ? meeting_point_of(placement) : chief_address(meeting_point);
  if (meeting && placement.rank != 0 && !has_standalone_chief(dir)) {
    address_ = meeting;
    return;
  }
  const bool spans_hosts = !meeting && may_span_hosts(placement);
  if (dir.empty()) {
    const DefaultDirectory fresh = default_run_directory(placement, spans_hosts);
    if (fresh.is_link && placement.rank != 0) {
      link_ = os::absolute_path(fresh.path);
      return;
    }
    dir = fresh.is_link ? os::real_path(fresh.path) : fresh.path;
  }
  dir_ = os::absolute_path(dir);
  if (placement.rank != 0) return;
  const auto reached_at =
      spans_hosts ? master_address(0).value_or(transport::Address::parse("tcp://*:0")) : meeting;
  starter_.emplace(dir_, installed_program, reached_at ? listening_address(*reached_at) : "");
}

Search Locator::search(bool was_admitted) {
  if (address_) return search_.at_address(*address_);
  if (link_.empty()) {
    start_chief_if_due(was_admitted);
    return search_.in_directory(dir_);
  }
  if (!was_admitted) linked_dir_ = os::real_path(link_);
  return search_.in_directory(linked_dir_);
}

void Locator::start_chief_if_due(bool was_admitted) {
  // A chief that someone else started is theirs to restart.
  if (!starter_ || (was_admitted && !started_chief_) || os::now() < next_start_ ||
      os::has_chief(dir_))
    return;
  next_start_ = os::now() + (was_admitted ? 1s : 100ms);
  starter_->start();
  started_chief_ = true;
}

}  // namespace gatherd::launch
