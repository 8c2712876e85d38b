#include "launch/stray_chief.h"

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "launch/ancestry.h"
#include "launch/viewer.h"
#include "os/file.h"
#include "os/process.h"

namespace gatherd::launch {
namespace {

bool awaits(const std::string& dir, const Placement& placement) try {
  const Value status = Viewer::of_directory(dir).ask(proto::StatusQuery{}, std::chrono::seconds(1));
  const List& ranks = status.at("ranks").as<List>();
  return std::ssize(ranks) == placement.world_size &&
         ranks[static_cast<std::size_t>(placement.rank)].at("state") == "never seen";
} catch (const Error&) {
  return false;
}

}  // namespace

std::string launch_flag(const Placement& placement) {
  return "--launch=" + (placement.job.empty() ? launcher_name(placement.variables) : placement.job);
}

std::optional<std::string> find_stray_chief(const std::string& flag, const Placement& placement,
                                            const std::string& dir) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc", error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    std::int64_t pid = 0;
    if (std::from_chars(name.data(), name.data() + name.size(), pid).ec != std::errc()) continue;
    const std::vector<std::string> arguments = os::arguments_of(pid);
    if (arguments.size() < 4 || arguments[1] != "chief" || std::ranges::count(arguments, flag) == 0)
      continue;
    const std::string& other = arguments[3];
    if (os::real_path(other) != os::real_path(dir) && awaits(other, placement)) return other;
  }
  return std::nullopt;
}

}  // namespace gatherd::launch
