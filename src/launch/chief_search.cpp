#include "launch/chief_search.h"

#include <fmt/format.h>

#include "base/text.h"
#include "os/chief_lock.h"
#include "os/process.h"
#include "transport/probe.h"
#include "transport/secret.h"

namespace gatherd::launch {
namespace {

std::string advice_on(const transport::Probe& greeting, const std::string& token) {
  if (!greeting.wants_token)
    return "the chief is --insecure and has no token; unset GATHERD_TOKEN, or drop --insecure";
  return token.empty() ? "the chief wants a token; set GATHERD_TOKEN to the chief's"
                       : "the chief has another token; set GATHERD_TOKEN to the chief's";
}

Search try_address(const transport::Address& address, const std::string& token) {
  const std::string chief = "a chief at " + printable(address.text());
  if (!address.is_tcp) return {transport::Endpoint{address, {}}, chief + " to answer"};
  const auto resolved = address.resolved();
  if (!resolved) return {.awaited = chief + ", whose host name is not known"};
  const transport::Probe greeting = transport::probe(*resolved);
  if (!greeting.problem.empty())
    return {.awaited = fmt::format("{} ({})", chief, greeting.problem)};
  return {transport::Endpoint{*resolved, token}, chief + " to answer", advice_on(greeting, token)};
}

}  // namespace

transport::Address chief_address(std::string_view text) {
  transport::Address address = transport::Address::parse(text);
  if (address.is_tcp && address.port == 0) {
    throw InvalidArgument(fmt::format("the address {} needs the chief's port", quote(text)));
  }
  return address;
}

ChiefSearch::ChiefSearch()
    : token_(os::variable("GATHERD_TOKEN").value_or("")),
      master_host_(os::variable("MASTER_ADDR").value_or("")) {}

Search ChiefSearch::at_address(const transport::Address& address) {
  // A name may move to another host when its chief is restarted.
  if (answered_ && answered_->endpoint && address.resolved() == answered_->endpoint->address)
    return *answered_;
  return answered_.emplace(
      try_address(address, token_.empty() ? "" : transport::checked_token(token_)));
}

Search ChiefSearch::in_directory(const std::string& dir) {
  const std::string where = fmt::format("\"{}\"", printable(dir));
  const auto file = os::has_chief(dir) ? ChiefFile::read(dir) : std::nullopt;
  if (!file) return {.awaited = "rank 0 or `gatherd chief` to start a chief in " + where};
  Search search = by_file(*file, where);
  search.relays = file->relays;
  search.public_address = file->address;
  return search;
}

Search ChiefSearch::by_file(const ChiefFile& file, const std::string& where) {
  const transport::Address local = transport::Address::parse(file.local_address);
  if ((!file.is_public || transport::is_in_private_directory(local.host)) &&
      transport::try_unix_socket(local.host) == 0) {
    return {transport::Endpoint{local, {}},
            fmt::format("the chief of {} (pid {}) to answer", where, file.process.pid)};
  }
  // On the chief's own host, a socket that is gone will soon be back.
  if (file.is_public && token_.empty() && !file.address.empty() &&
      !os::is_known_to_run(file.process) && !os::has_ended(file.process)) {
    throw Error(fmt::format(
        "{} is on a file system that cannot keep a secret, so the chief on {} has left none there; "
        "set GATHERD_TOKEN to the same value on every host (`gatherd token` makes one)",
        where, printable(file.process.host)));
  }
  if (!file.address.empty() && (!file.is_public || !token_.empty())) return among_hosts(file);
  return {.awaited = fmt::format(
              "the chief of {}, whose Unix socket on {} is out of this process's reach; for a job "
              "that spans hosts or containers, give the chief GATHERD_BIND=tcp://HOST:PORT",
              where, printable(file.process.host))};
}

Search ChiefSearch::among_hosts(const ChiefFile& file) {
  if (answered_ && answered_by_.pid == file.process.pid &&
      answered_by_.start_ticks == file.process.start_ticks)
    return *answered_;
  transport::Address address = transport::Address::parse(file.address);
  std::vector<std::string> hosts = file.host_numbers;
  hosts.insert(hosts.begin(), address.host);
  // The job's own collectives already rely on this one.
  if (!file.host_numbers.empty() && !master_host_.empty())
    hosts.insert(hosts.begin(), master_host_);
  // One per search, as a host that does not answer takes a second.
  failures_.resize(hosts.size());
  const std::size_t turn = tries_++ % hosts.size();
  address.host = hosts[turn];
  Search search =
      try_address(address, file.is_public ? transport::checked_token(token_) : file.token);
  if (search.endpoint) {
    if (!file.is_public) search.handshake_advice.clear();
    answered_by_ = file.process;
    tries_ = turn;
    return answered_.emplace(std::move(search));
  }
  failures_[turn] = search.awaited;
  std::string awaited;
  for (const std::string& failure : failures_)
    awaited += (awaited.empty() || failure.empty() ? "" : " or ") + failure;
  return {.awaited = awaited};
}

}  // namespace gatherd::launch
