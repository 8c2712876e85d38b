#include "launch/default_directory.h"

#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <ctime>

#include "launch/ancestry.h"
#include "os/file.h"
#include "os/process.h"

namespace gatherd::launch {
namespace {

std::string as_file_name(std::string_view text) {
  std::string name;
  for (const char c : text.substr(0, 60)) {
    const bool plain = std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '-' || c == '_' ||
                       (c == '.' && !name.empty());
    name += plain ? std::string(1, c) : fmt::format("%{:02X}", static_cast<unsigned char>(c));
  }
  return name;
}

bool exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

/// Both are in `runs_root`. The link is relative, as hosts may mount that at different paths.
bool point_at(const std::string& link, const std::string& dir) {
  unlink(link.c_str());
  return symlink(dir.substr(dir.rfind('/') + 1).c_str(), link.c_str()) == 0;
}

/// `earlier` is the run that an elastic job goes on with, or empty.
DefaultDirectory at_master_address(const Placement& placement, std::string earlier) {
  if (placement.job.empty()) {
    throw InvalidArgument(
        "this job spans hosts and its launcher gives it no id, so its ranks cannot agree on a new "
        "directory; pass dir, or set GATHERD_DIR, to one that all hosts share");
  }
  const auto link_for = [](const std::string& job) {
    return fmt::format("{}/.at-{}", runs_root, as_file_name(job));
  };
  const std::string link = link_for(placement.job);
  if (placement.rank != 0) {
    // Rank 0's host may know itself by another name.
    const std::string port = placement.job.substr(placement.job.rfind(':'));
    return {{}, {link, link_for("localhost" + port), link_for("127.0.0.1" + port)}};
  }
  if (earlier.empty() && os::variable("TORCHELASTIC_RESTART_COUNT").value_or("0") != "0" &&
      exists(link))
    earlier = os::real_path(link);
  const std::string dir = earlier.empty() ? timestamped_run_directory() : earlier;
  os::make_directories(dir);
  if (!point_at(link, dir)) os::throw_failure("make the link", link);
  return {dir};
}

DefaultDirectory choose(const Placement& placement, bool spans_hosts, const std::string& earlier) {
  if (placement.world_size == 1) return {earlier.empty() ? timestamped_run_directory() : earlier};
  if (spans_hosts && !placement.job_is_unique) return at_master_address(placement, earlier);
  const std::string path =
      fmt::format("{}/{}", runs_root,
                  placement.job_is_unique ? as_file_name(placement.job)
                                          : "launch-" + launcher_name(placement.variables));
  if (placement.rank == 0 && !earlier.empty() && !exists(path)) point_at(path, earlier);
  return {path};
}

}  // namespace

std::string timestamped_run_directory() {
  static std::atomic<int> made = 0;
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::array<char, 32> stamp{};
  const std::size_t size =
      std::strftime(stamp.data(), stamp.size(), "%Y%m%d-%H%M%S", localtime_r(&now, &local));
  const int earlier = made++;
  return fmt::format("{}/{}-{}{}", runs_root, std::string_view(stamp.data(), size), getpid(),
                     earlier > 0 ? fmt::format("-{}", earlier) : "");
}

DefaultDirectory default_run_directory(const Placement& placement, bool spans_hosts) {
  // A lone rank gets a new run at each further `connect`, under any launcher.
  static std::atomic<bool> has_connected = false;
  const bool connects_again = has_connected.exchange(true) && placement.world_size == 1;
  if (!os::variable("TORCHELASTIC_RUN_ID") || connects_again)
    return choose(placement, spans_hosts, {});
  // A resize may change the size, the hosts and the port, but not a surviving host's agent.
  const std::string link =
      fmt::format("{}/.agent-{}-{}", runs_root, as_file_name(os::this_process().host),
                  launcher_name(placement.variables));
  DefaultDirectory chosen = choose(placement, spans_hosts, exists(link) ? os::real_path(link) : "");
  chosen.agents_link = os::absolute_path(link);
  return chosen;
}

void remember_run(const std::string& agents_link, const std::string& dir) {
  if (!agents_link.empty() && !exists(agents_link)) point_at(agents_link, os::real_path(dir));
}

}  // namespace gatherd::launch
