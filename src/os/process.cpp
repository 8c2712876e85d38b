#include "os/process.h"

#include <fmt/format.h>
#include <poll.h>
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <sstream>

#include "os/file.h"
#include "os/per_process.h"

namespace gatherd::os {
namespace {

std::optional<std::string> read_proc(const std::string& path) {
  try {
    return read_file(path, std::size_t{1} << 22U);
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::vector<std::string> read_proc_list(const std::string& path, char separator) {
  std::vector<std::string> items;
  std::istringstream in(read_proc(path).value_or(""));
  for (std::string item; std::getline(in, item, separator);) items.push_back(item);
  return items;
}

std::string read_link(const char* path) {
  std::array<char, 4096> target{};
  const ssize_t size = readlink(path, target.data(), target.size());
  return {target.data(), static_cast<std::size_t>(std::max<ssize_t>(size, 0))};
}

/// Empty if /proc is missing, or belongs to another pid namespace and so shows other processes.
std::string read_pid_space() {
  const auto boot = read_proc("/proc/sys/kernel/random/boot_id");
  const std::string pids = read_link("/proc/self/ns/pid");
  if (!boot || pids.empty() || read_link("/proc/self") != std::to_string(getpid())) return {};
  return boot->substr(0, boot->find('\n')) + " " + pids;
}

const std::string& own_pid_space() {
  struct Known {
    std::string space = read_pid_space();
  };
  return per_process<Known>().space;
}

bool is_in_sight(const proto::Process& process) {
  return process.pid > 0 && process.pid <= INT32_MAX && !process.pid_space.empty() &&
         process.pid_space == own_pid_space();
}

bool is_gone(const proto::Process& process) {
  if (const auto status = status_of(process.pid)) {
    return status->ended ||
           (process.start_ticks != 0 && status->start_ticks != process.start_ticks);
  }
  return kill(static_cast<pid_t>(process.pid), 0) != 0 && errno == ESRCH;
}

/// Blocks all signals in this thread, and so in those it starts, until it is destroyed.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

std::optional<ProcessStatus> status_of(std::int64_t pid) {
  const auto text = read_proc(fmt::format("/proc/{}/stat", pid));
  if (!text) return std::nullopt;
  // The name in parentheses may hold anything, so fields are counted from its end.
  std::istringstream in(text->substr(text->rfind(')') + 1));
  std::array<std::string, 20> fields;
  for (std::string& field : fields) in >> field;
  if (!in) return std::nullopt;
  const bool only_thread = fields[17] == "1" || fields[17] == "0";
  return ProcessStatus{.ended = (fields[0] == "Z" || fields[0] == "X") && only_thread,
                       .parent = std::stoll(fields[1]),
                       .start_ticks = std::stoull(fields[19])};
}

std::vector<std::string> arguments_of(std::int64_t pid) {
  return read_proc_list(fmt::format("/proc/{}/cmdline", pid), '\0');
}

std::vector<std::string> environment_of(std::int64_t pid) {
  return read_proc_list(fmt::format("/proc/{}/environ", pid), '\0');
}

std::size_t child_count_of(std::int64_t pid) {
  return read_proc_list(fmt::format("/proc/{0}/task/{0}/children", pid), ' ').size();
}

proto::Process this_process() {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return {.host = host.data(),
          .pid = getpid(),
          .pid_space = own_pid_space(),
          .start_ticks = status_of(getpid()).value_or(ProcessStatus{}).start_ticks};
}

std::optional<std::chrono::milliseconds> own_age() {
  const auto status = own_pid_space().empty() ? std::nullopt : status_of(getpid());
  timespec up{};
  if (!status || clock_gettime(CLOCK_BOOTTIME, &up) != 0) return std::nullopt;
  // The start is rounded down to a tick, and the age must not come out too high.
  const auto started =
      static_cast<std::int64_t>(status->start_ticks + 1) * 1000 / sysconf(_SC_CLK_TCK);
  return std::chrono::milliseconds(
      std::max<std::int64_t>((up.tv_sec * 1000) + (up.tv_nsec / 1'000'000) - started, 0));
}

std::string signal_name(int signal) {
  const char* name = sigabbrev_np(signal);
  return name != nullptr ? std::string("SIG") + name : "signal " + std::to_string(signal);
}

bool is_known_to_run(const proto::Process& process) {
  return is_in_sight(process) && !is_gone(process);
}

bool has_ended(const proto::Process& process) { return is_in_sight(process) && is_gone(process); }

std::uint64_t fork_generation() {
  static std::atomic<std::uint64_t> generation = 0;
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { ++generation; });
  return generation.load(std::memory_order_relaxed);
}

std::thread start_thread(const char* name, std::function<void()> body) {
  const SignalsBlocked blocked;
  return std::thread([name, run = std::move(body)] {
    pthread_setname_np(pthread_self(), name);
    run();
  });
}

std::int64_t raise_descriptor_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised{std::max(limit.rlim_cur, std::min<rlim_t>(limit.rlim_max, 1U << 20U)),
                      limit.rlim_max};
  if (setrlimit(RLIMIT_NOFILE, &raised) == 0) limit = raised;
  return static_cast<std::int64_t>(std::min<rlim_t>(limit.rlim_cur, INT32_MAX));
}

std::optional<std::string> variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::vector<std::string> environment() {
  std::vector<std::string> entries;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    entries.emplace_back(*entry);
  }
  return entries;
}

std::vector<char*> exec_array(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  std::ranges::transform(strings, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

std::string own_executable() { return read_link("/proc/self/exe"); }

double wall_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

void warn(const std::string& text) {
  pollfd error_stream{STDERR_FILENO, POLLOUT, 0};
  if (poll(&error_stream, 1, 0) != 1 || error_stream.revents != POLLOUT) return;
  write_fully(STDERR_FILENO, "gatherd: warning: " + text + "\n");
}

}  // namespace gatherd::os
