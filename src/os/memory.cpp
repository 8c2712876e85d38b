#include "os/memory.h"

#include <unistd.h>

#include <algorithm>
#include <sstream>

#include "os/proc_text.h"

namespace gatherd::os {
namespace {

std::uint64_t room_in(const proto::Memory& memory) {
  return memory.limit - std::min(memory.used, memory.limit);
}

}  // namespace

std::uint64_t resident_memory() {
  return number_after(content_of("/proc/self/statm"), " ") * sysconf(_SC_PAGESIZE);
}

MemoryGauge::MemoryGauge(std::string root) : root_(std::move(root)) {
  const std::uint64_t of_host = read().limit;
  std::istringstream lines(content_of(root_ + "/proc/self/cgroup"));
  for (std::string line; std::getline(lines, line);) {
    const bool is_version_2 = line.starts_with("0::");
    const std::size_t start = line.find(":/");
    if (start == std::string::npos || (!is_version_2 && line.find(":memory:") == std::string::npos))
      continue;
    const std::string mount = root_ + (is_version_2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory");
    for (std::string path = line.substr(start + 1);; path.resize(path.rfind('/'))) {
      const std::string dir = mount + path;
      const std::uint64_t limit = number_after(
          content_of(dir + (is_version_2 ? "/memory.max" : "/memory.limit_in_bytes")), "");
      if (limit > 0 && limit < of_host) limited_.push_back({dir, is_version_2, limit});
      if (path.size() <= 1) break;
    }
  }
}

proto::Memory MemoryGauge::read() const {
  const std::string host = content_of(root_ + "/proc/meminfo");
  const std::uint64_t total = 1024 * number_after(host, "MemTotal:");
  const std::uint64_t available = 1024 * number_after(host, "MemAvailable:");
  proto::Memory tightest{.used = total - std::min(available, total), .limit = total};
  for (const auto& [dir, is_version_2, limit] : limited_) {
    const std::uint64_t charged = number_after(
        content_of(dir + (is_version_2 ? "/memory.current" : "/memory.usage_in_bytes")), "");
    const std::string stat = "\n" + content_of(dir + "/memory.stat");
    const std::string prefix = is_version_2 ? "\n" : "\ntotal_";
    const std::uint64_t cached =
        number_after(stat, prefix + "active_file ") + number_after(stat, prefix + "inactive_file ");
    const proto::Memory memory{0, charged - std::min(cached, charged), limit, true};
    if (room_in(memory) < room_in(tightest)) tightest = memory;
  }
  return tightest;
}

}  // namespace gatherd::os
