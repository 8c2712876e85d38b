#include "launch/default_directory.h"

#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <ctime>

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

void point_at_new_directory(const std::string& link) {
  const std::string dir = timestamped_run_directory();
  os::make_directories(dir);
  unlink(link.c_str());
  if (symlink(dir.substr(dir.rfind('/') + 1).c_str(), link.c_str()) != 0)
    os::throw_failure("make the link", link);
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
  if (placement.world_size == 1) return {timestamped_run_directory()};
  if (placement.job_is_unique)
    return {fmt::format("{}/{}", runs_root, as_file_name(placement.job))};
  if (!spans_hosts) {
    return {fmt::format("{}/launch-{}-{}", runs_root, getppid(),
                        os::status_of(getppid()).value_or(os::ProcessStatus{}).start_ticks)};
  }
  if (placement.job.empty()) {
    throw InvalidArgument(
        "this job spans hosts and its launcher gives it no id, so its ranks cannot agree on a new "
        "directory; pass dir, or set GATHERD_DIR, to one that all hosts share");
  }
  const std::string link = fmt::format("{}/.at-{}", runs_root, as_file_name(placement.job));
  const bool is_restart = os::variable("TORCHELASTIC_RESTART_COUNT").value_or("0") != "0" &&
                          access(link.c_str(), F_OK) == 0;
  if (placement.rank == 0 && !is_restart) point_at_new_directory(link);
  return {link, true};
}

}  // namespace gatherd::launch
