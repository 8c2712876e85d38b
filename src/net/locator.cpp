#include "net/locator.h"

#include <fmt/core.h>
#include <unistd.h>

#include "net/chief_file.h"
#include "net/secret.h"
#include "os/chief_lock.h"
#include "os/process.h"
#include "proto/text.h"

namespace gatherd::net {
namespace {

using namespace std::chrono_literals;

Locator::Search search_address(const Address& address, const std::string& token) {
  const std::string chief = "a chief at " + printable(address.text());
  const auto resolved = address.resolved();
  if (!resolved) return {.awaited = chief + ", whose host name is not known"};
  return {Endpoint{*resolved, token}, chief + " to answer"};
}

}  // namespace

Locator::Locator(const ConnectOptions& options, const Placement& placement,
                 const std::string& installed_program, const std::string& meeting_point) {
  std::string address =
      options.address.empty() ? os::variable("GATHERD_ADDRESS").value_or("") : options.address;
  if (address.empty() && placement.rank != 0) address = meeting_point;
  if (!address.empty()) {
    address_ = Address::parse(address);
    if (address_->is_tcp && address_->port == 0) {
      throw InvalidArgument(fmt::format("the address {} needs the chief's port", quote(address)));
    }
    if (const auto token = os::variable("GATHERD_TOKEN")) token_ = checked_token(*token);
    return;
  }
  dir_ = options.dir.empty() ? os::variable("GATHERD_DIR").value_or("") : options.dir;
  if (dir_.find('\0') != std::string::npos) throw InvalidArgument("dir has a NUL character");
  dir_ = os::absolute_path(dir_.empty() ? default_run_directory(placement) : dir_);
  if (placement.rank == 0) starter_.emplace(dir_, installed_program, meeting_point);
}

Locator::Search Locator::search(bool was_admitted) {
  return address_ ? search_address(*address_, token_) : search_directory(was_admitted);
}

Locator::Search Locator::search_directory(bool was_admitted) {
  const std::string where = fmt::format("\"{}\"", printable(dir_));
  const core::Time now = std::chrono::steady_clock::now();
  // A chief that someone else started is theirs to restart.
  if (starter_ && (started_chief_ || !was_admitted) && now >= next_start_ && !os::has_chief(dir_)) {
    next_start_ = now + (was_admitted ? 1s : 100ms);
    starter_->start();
    started_chief_ = true;
  }
  const auto file = os::has_chief(dir_) ? ChiefFile::read(dir_) : std::nullopt;
  if (!file) return {.awaited = "rank 0 or `gatherd chief` to start a chief in " + where};
  const Address local = Address::parse(file->local_address);
  if (access(local.host.c_str(), F_OK) == 0) {
    return {Endpoint{local, {}},
            fmt::format("the chief of {} (pid {}) to answer", where, file->process.pid)};
  }
  if (!file->address.empty()) return search_address(Address::parse(file->address), file->token);
  return {.awaited = fmt::format(
              "the chief of {}, whose Unix socket on {} is out of this process's reach; for a job "
              "that spans hosts or containers, give the chief GATHERD_BIND=tcp://HOST:PORT",
              where, printable(file->process.host))};
}

}  // namespace gatherd::net
