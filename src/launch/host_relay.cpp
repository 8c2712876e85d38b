#include "launch/host_relay.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "launch/service.h"
#include "os/chief_lock.h"
#include "os/process.h"
#include "proto/reader.h"
#include "transport/probe.h"
#include "transport/secret.h"

namespace gatherd::launch {
namespace {

using namespace std::chrono_literals;
using core::RelayUse;

std::optional<RelayUse> use_in_environment() {
  const auto name = os::variable("GATHERD_RELAYS");
  const auto use = name ? core::relay_use_named(*name) : std::nullopt;
  if (name && !use) {
    throw InvalidArgument(fmt::format(
        R"(relays (GATHERD_RELAYS) is {}, and must be "auto", "on" or "off")", quote(*name)));
  }
  return use;
}

bool is_on_this_host(const transport::Address& address) {
  return !address.is_tcp || address.is_loopback() ||
         transport::own_host_towards(address) == address.host;
}

bool is_private(const std::string& dir) { return transport::is_in_private_directory(dir + "/any"); }

}  // namespace

HostRelay::HostRelay(const Placement& placement, const std::string& installed_program)
    : use_(placement.guest ? RelayUse::off : use_in_environment()),
      spans_hosts_(placement.spread == Placement::Spread::several_hosts),
      title_(placement.title()),
      temporary_dir_(os::variable("TMPDIR").value_or("/tmp")),
      secret_(os::variable("GATHERD_TOKEN").value_or("")),
      starter_(installed_program, {}),
      is_chosen_(is_expected()) {}

bool HostRelay::is_expected() const {
  return use_ == RelayUse::on || (spans_hosts_ && use_ != RelayUse::off);
}

bool HostRelay::is_wanted(const Search& chief) const {
  if (!chief.endpoint || chief.relays == RelayUse::off) return false;
  const RelayUse use = use_.value_or(chief.relays);
  return use == RelayUse::on ||
         (use == RelayUse::automatic && spans_hosts_ && !is_on_this_host(chief.endpoint->address));
}

std::string HostRelay::home_for(const std::string& target) const {
  const proto::Process own = os::this_process();
  // A public key tells nothing of the token that went into it.
  const std::string key = transport::derive_keys(fmt::format("{} {} {} {} {}", secret_, geteuid(),
                                                             own.host, own.pid_space, target),
                                                 "relay")
                              .public_key;
  return os::absolute_path(fmt::format("{}/gatherd-relay-{:016x}-{}", temporary_dir_,
                                       proto::Reader(key).get<std::uint64_t>(), generation_));
}

void HostRelay::note(const Setback& setback) {
  if (setback.declines) use_ = RelayUse::off;
  failed_ = found_;
}

void HostRelay::give_up(const std::string& why) {
  use_ = RelayUse::off;
  os::warn(fmt::format("{}: goes to the chief with no relay: {}", title_, why));
}

std::optional<Search> HostRelay::running(const std::string& target) {
  for (;; ++generation_, starting_since_.reset()) {
    const std::string home = home_for(target);
    if (!is_private(home) || !os::has_chief(home)) break;
    Search relay = search_.in_directory(home);
    if (!relay.endpoint && !starting_since_) starting_since_ = os::now();
    if (relay.endpoint ? relay.endpoint == failed_ : os::now() > *starting_since_ + 3s) continue;
    if (relay.endpoint) starting_since_.reset();
    relay.awaited = "the chief, by way of this host's relay";
    relay.is_relay = true;
    found_ = relay.endpoint;
    return relay;
  }
  starting_since_.reset();
  return std::nullopt;
}

void HostRelay::start(const std::string& flag, const std::string& target,
                      const transport::Endpoint& chief) {
  std::erase_if(starts_, [](core::Time start) { return os::now() - start > 60s; });
  if (starts_.size() == 5) throw Error("it has started 5 in a minute");
  starts_.push_back(os::now());
  const std::string home = home_for(target);
  std::vector<std::string> command = {"relay", flag, target, "--home", home};
  // Other relays may be sent to it, but only in a job that has a token.
  if (const auto host =
          chief.token.empty() ? std::nullopt : transport::own_host_towards(chief.address))
    command.push_back("--bind=" + transport::Address{.is_tcp = true, .host = *host}.text());
  starter_.start(std::move(command), home);
}

Search HostRelay::search(const std::string& flag, const std::string& target,
                         const std::function<Search()>& find_chief) {
  found_.reset();
  if (use_ == RelayUse::off) return find_chief();
  if (auto relay = is_chosen_ ? running(target) : std::nullopt) return *relay;
  Search chief = find_chief();
  if (!is_wanted(chief)) return chief;
  is_chosen_ = true;
  try {
    if (auto relay = running(target)) return *relay;
    start(flag, target, chief.endpoint.value_or(transport::Endpoint{}));
    return running(target).value_or(Search{.awaited = "this host's relay to start"});
  } catch (const Error& error) {
    give_up(error.what());
    return chief;
  }
}

RelayHome::RelayHome(std::string dir) : dir_(std::move(dir)) {
  if (mkdir(dir_.c_str(), S_IRWXU) != 0 && errno != EEXIST) os::throw_failure("create", dir_);
  if (!is_private(dir_)) throw Error(fmt::format("{} is not private to this user", quote(dir_)));
  lock_ = claim(dir_);
}

RelayHome::~RelayHome() {
  ChiefFile::remove(dir_);
  os::remove_chief_lock(dir_);
  rmdir(dir_.c_str());
}

void RelayHome::announce(const transport::Address& address) const {
  ChiefFile{.process = os::this_process(), .local_address = address.text()}.write(dir_);
}

}  // namespace gatherd::launch
