#include "launch/locator.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "launch/default_directory.h"
#include "launch/stray_chief.h"
#include "launch/under_exec.h"
#include "os/chief_lock.h"
#include "os/process.h"

namespace gatherd::launch {
namespace {

using namespace std::chrono_literals;

/// Where other ranks may start a chief too, so that they seldom all do.
constexpr core::Duration head_start_of_rank_0 = 500ms;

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

/// Whether rank 0 is known to be on this host.
bool is_on_first_host(const Placement& placement) {
  const auto has_own_rank = [&](const char* local_rank) {
    return os::variable(local_rank) == std::to_string(placement.rank);
  };
  // Only the innermost launcher counts: under `srun torchrun` all share one SLURM_LOCALID.
  for (const char* local_rank :
       {"LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"}) {
    if (os::variable(local_rank) && may_span_hosts(placement)) return has_own_rank(local_rank);
  }
  return !may_span_hosts(placement);
}

/// On every interface: a host's own name often resolves to loopback there, and the number that
/// others use may be translated.
std::string listening_address(const transport::Address& reached_at, const Placement& placement) {
  // Some launchers tell only rank 0 that it is `localhost`. A token is the sign of other hosts.
  const bool has_other_hosts = placement.spread == Placement::Spread::several_hosts ||
                               (!placement.variables.empty() && os::variable("GATHERD_TOKEN"));
  if (reached_at.is_loopback() && !has_other_hosts) return reached_at.text();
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
                 const std::string& installed_program, const std::string& meeting_point)
    : placement_(placement),
      relay_(placement, installed_program),
      next_stray_search_(os::now() + 2s) {
  const std::string address =
      options.address.empty() ? os::variable("GATHERD_ADDRESS").value_or("") : options.address;
  if (!address.empty()) {
    ways_.emplace(chief_address(address));
    return;
  }
  std::string dir = options.dir.empty() ? os::variable("GATHERD_DIR").value_or("") : options.dir;
  if (dir.find('\0') != std::string::npos) throw InvalidArgument("dir has a NUL character");
  const auto meeting =
      meeting_point.empty() ? meeting_point_of(placement) : chief_address(meeting_point);
  const bool spans_hosts = !meeting && !placement.guest && may_span_hosts(placement);
  if (dir.empty() && !spans_hosts) dir = os::variable(exec_default_variable).value_or("");
  // Rank 0 may hang before it connects, and `exec` has promised to name it.
  const bool may_start_chief =
      placement.rank == 0 || (is_under_exec() && !dir.empty() && is_on_first_host(placement));
  if (meeting && (placement.guest ? dir.empty() : !may_start_chief && !has_standalone_chief(dir))) {
    ways_.emplace(*meeting);
    return;
  }
  if (placement.guest && dir.empty())
    throw InvalidArgument("a guest must be told its job: pass dir or address, or set GATHERD_DIR");
  if (dir.empty()) {
    const DefaultDirectory fresh = default_run_directory(placement, spans_hosts);
    std::ranges::transform(fresh.links, std::back_inserter(links_), os::absolute_path);
    agents_link_ = fresh.agents_link;
    dir = fresh.path;
  }
  if (!dir.empty()) dir_ = os::absolute_path(dir);
  if (placement.guest) return;
  if (placement.world_size > 1) launch_flag_ = launch_flag(placement);
  if (!may_start_chief) return;
  if (placement.rank != 0) next_start_ = os::now() + head_start_of_rank_0;
  const auto reached_at =
      spans_hosts ? master_address(0).value_or(transport::Address::parse("tcp://*:0")) : meeting;
  std::vector<std::string> flags;
  if (reached_at) flags.push_back("--default-bind=" + listening_address(*reached_at, placement));
  if (!launch_flag_.empty()) flags.push_back(launch_flag_);
  starter_.emplace(installed_program, std::move(flags));
}

Search Locator::search(bool was_admitted, const std::optional<Setback>& setback) {
  const bool is_of_own_relay = setback && relay_.is_in_use();
  if (is_of_own_relay) relay_.note(*setback);
  if (ways_) {
    return relay_.search("--address", ways_->given().text(), [&] {
      return ways_->search(search_, is_of_own_relay ? std::nullopt : setback);
    });
  }
  if (!was_admitted || !found_in_) return search_first_time();
  const std::string dir = found_in_->name();
  start_chief_if_due(dir, true);
  return search_in(dir);
}

Search Locator::search_in(const std::string& dir) {
  return relay_.search("--dir", dir, [&] { return search_.in_directory(dir); });
}

Search Locator::search_first_time() {
  std::string dir = dir_;
  if (!links_.empty()) {
    const auto live = std::ranges::find_if(links_, os::has_chief);
    dir = os::real_path(live != links_.end() ? *live : links_.front());
  }
  start_chief_if_due(dir, false);
  Search search = search_in(dir);
  if (search.endpoint) {
    found_in_.emplace(dir);
    remember_run(agents_link_, dir);
  } else if (!starter_ && !launch_flag_.empty() && links_.empty()) {
    explain_stray_chief(search);
  }
  return search;
}

void Locator::explain_stray_chief(Search& search) {
  if (os::now() >= next_stray_search_) {
    stray_dir_ =
        os::has_chief(dir_) ? "" : find_stray_chief(launch_flag_, placement_, dir_).value_or("");
    next_stray_search_ = os::now() + 2s;
  }
  if (stray_dir_.empty()) return;
  const std::string text = fmt::format(
      "this rank's directory is \"{}\", and rank 0 of its launch waits for it in \"{}\". All ranks "
      "must pass the same dir, so none may put its own time or pid into it",
      printable(dir_), printable(stray_dir_));
  // A program that picks its own ranks, or has no launcher, may be running two jobs.
  if (!placement_.job.empty() && !placement_.source.starts_with(from_arguments))
    throw InvalidArgument(fmt::format("{} cannot connect: {}", placement_.title(), text));
  search.awaited = "a chief; " + text;
  search.is_news = true;
}

void Locator::start_chief_if_due(const std::string& dir, bool was_admitted) {
  // A chief that someone else started is theirs to restart.
  if (!starter_ || (was_admitted && !started_chief_) || os::now() < next_start_ ||
      os::has_chief(dir))
    return;
  next_start_ = os::now() + (was_admitted ? 1s : 100ms);
  if (starter_->get_launchers_chief(dir)) return;
  starter_->start({"chief", "--dir", dir, "--detach"}, dir);
  started_chief_ = true;
}

}  // namespace gatherd::launch
