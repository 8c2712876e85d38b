#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "proto/messages.h"

namespace gatherd::os {

struct ProcessStatus {
  bool ended = false;
  std::int64_t parent = 0;
  std::uint64_t start_ticks = 0;
};

/// Empty if /proc does not show the process.
std::optional<ProcessStatus> status_of(std::int64_t pid);

/// A process's arguments, and its variables as they were when it started. Empty if they are hidden.
std::vector<std::string> arguments_of(std::int64_t pid);
std::vector<std::string> environment_of(std::int64_t pid);
/// Those that its main thread has started.
std::size_t child_count_of(std::int64_t pid);

proto::Process this_process();

/// How long ago this process started. Empty if that is not known.
std::optional<std::chrono::milliseconds> own_age();

/// Such as "SIGTERM".
std::string signal_name(int signal);

/// False if it runs, and also if there is no way to know, as for a process on another host.
bool has_ended(const proto::Process& process);
bool is_known_to_run(const proto::Process& process);

/// Differs between a parent and its forked child, and costs no system call.
std::uint64_t fork_generation();

/// The thread blocks all signals, so that they reach the program's own.
std::thread start_thread(const char* name, std::function<void()> body);

/// Raises the open-file limit as far as allowed, and returns it.
std::int64_t raise_descriptor_limit();

/// Empty if the variable is unset or empty.
std::optional<std::string> variable(const char* name);
/// As "NAME=value".
std::vector<std::string> environment();
/// The null-terminated array that `exec` needs, pointing into `strings`.
std::vector<char*> exec_array(std::vector<std::string>& strings);

std::string own_executable();

inline std::chrono::steady_clock::time_point now() { return std::chrono::steady_clock::now(); }

/// Seconds since the Unix epoch.
double wall_time();

/// A line on standard error. It is dropped if writing it would block.
void warn(const std::string& text);

}  // namespace gatherd::os
