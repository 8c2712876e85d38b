#include "os/family.h"

#include <fmt/format.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <sstream>
#include <vector>

#include "os/proc_text.h"

namespace gatherd::os {
namespace {

/// Of /proc/PID/stat.
struct Stat {
  double cpu_seconds = 0;
  /// Of the children that it has waited for.
  double reaped_cpu_seconds = 0;
  std::uint64_t threads = 0;
  std::uint64_t resident = 0;
  /// The same in a child that was forked and has not run another program.
  std::uint64_t start_of_stack = 0;
};

Stat stat_of(pid_t pid) {
  const std::string text = content_of(fmt::format("/proc/{}/stat", pid));
  // Numbered as in proc(5). The name before the third may hold anything.
  std::vector<std::uint64_t> fields(3);
  std::istringstream words(text.substr(std::min(text.rfind(')') + 1, text.size())));
  for (std::string word; fields.size() < 29 && words >> word;)
    fields.push_back(number_after(word, ""));
  fields.resize(29);
  const auto seconds = [](std::uint64_t ticks) {
    return static_cast<double>(ticks) / static_cast<double>(sysconf(_SC_CLK_TCK));
  };
  return {seconds(fields[14] + fields[15]), seconds(fields[16] + fields[17]), fields[20],
          fields[24] * sysconf(_SC_PAGESIZE), fields[28]};
}

void append_children(std::vector<pid_t>& all, pid_t pid, pid_t thread) {
  std::istringstream words(content_of(fmt::format("/proc/{}/task/{}/children", pid, thread)));
  for (pid_t child = 0; words >> child;) all.push_back(child);
}

/// Lightning's launcher makes the other ranks children of the first.
bool has_a_thread_of_gatherd(pid_t pid) {
  std::error_code error;
  for (std::filesystem::directory_iterator task(fmt::format("/proc/{}/task", pid), error), end;
       !error && task != end; task.increment(error)) {
    if (content_of(task->path() / "comm") == "gatherd\n") return true;
  }
  return false;
}

}  // namespace

void terminate_children() {
  std::vector<pid_t> pids;
  std::error_code error;
  for (std::filesystem::directory_iterator task("/proc/self/task", error), end;
       !error && task != end; task.increment(error))
    append_children(pids, getpid(),
                    static_cast<pid_t>(number_after(task->path().filename().string(), "")));
  for (const pid_t pid : pids) {
    if (!has_a_thread_of_gatherd(pid)) kill(pid, SIGTERM);
  }
}

ThreadGauge::ThreadGauge() : id_(gettid()) { pthread_getcpuclockid(pthread_self(), &clock_); }

double ThreadGauge::cpu_seconds() const {
  timespec time{};
  clock_gettime(clock_, &time);
  return static_cast<double>(time.tv_sec) + (1e-9 * static_cast<double>(time.tv_nsec));
}

std::uint64_t ThreadGauge::bytes_read_and_written() const {
  const std::string text = content_of(fmt::format("/proc/self/task/{}/io", id_));
  return number_after(text, "rchar:") + number_after(text, "wchar:");
}

Family::Usage Family::read(pid_t thread) {
  constexpr std::size_t most_children = 64;
  const pid_t self = getpid();
  const Stat own = stat_of(self);
  std::vector<pid_t> pids;
  append_children(pids, self, self);
  if (thread != self) append_children(pids, self, thread);
  auto earlier = std::exchange(children_, {});
  std::uint64_t memory = 0;
  for (std::size_t i = 0; i < std::min(pids.size(), most_children); ++i) {
    const pid_t pid = pids[i];
    const Stat stat = stat_of(pid);
    const bool is_forked = stat.start_of_stack == own.start_of_stack;
    auto known = earlier.extract(pid);
    Child& child = children_[pid] =
        known ? known.mapped() : Child{.inherited = std::min(stat.resident, own.resident)};
    if (std::exchange(child.threads, stat.threads) != stat.threads && !child.is_of_gatherd)
      child.is_of_gatherd = has_a_thread_of_gatherd(pid);
    const double cpu = stat.cpu_seconds + stat.reaped_cpu_seconds;
    const double used = cpu - std::exchange(child.cpu_seconds, cpu);
    if (child.is_of_gatherd) continue;
    childrens_cpu_seconds_ += std::max(used, 0.0);
    memory += stat.resident - (is_forked ? std::min(child.inherited, stat.resident) : 0);
    append_children(pids, pid, pid);
  }
  // Of those that have ended, only what they used since the last look is new.
  double reaped =
      own.reaped_cpu_seconds - std::exchange(reaped_cpu_seconds_, own.reaped_cpu_seconds);
  for (const auto& [pid, child] : earlier) reaped -= child.cpu_seconds;
  childrens_cpu_seconds_ += std::max(reaped, 0.0);
  return {own.cpu_seconds, childrens_cpu_seconds_, memory};
}

}  // namespace gatherd::os
