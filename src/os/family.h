#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>

namespace gatherd::os {

/// The thread that makes this, for other threads to look at.
class ThreadGauge {
 public:
  ThreadGauge();

  [[nodiscard]] pid_t id() const { return id_; }
  /// Both are 0 if they are not known, as after the thread's end.
  [[nodiscard]] double cpu_seconds() const;
  [[nodiscard]] std::uint64_t bytes_read_and_written() const;

 private:
  pid_t id_;
  clockid_t clock_{};
};

/// This process and its descendants, such as a loader's workers, of which it looks at 64. Other
/// ranks and gatherd's own processes do not count.
class Family {
 public:
  struct Usage {
    double own_cpu_seconds = 0;
    double childrens_cpu_seconds = 0;
    /// What a forked child had when it was first seen counts only for the parent.
    std::uint64_t childrens_memory = 0;
  };

  /// Finds the children of the main thread and of `thread`.
  Usage read(pid_t thread);

 private:
  struct Child {
    std::uint64_t inherited = 0;
    std::uint64_t threads = 0;
    double cpu_seconds = 0;
    bool is_of_gatherd = false;
  };

  std::map<pid_t, Child> children_;
  double childrens_cpu_seconds_ = 0;
  double reaped_cpu_seconds_ = 0;
};

/// Sends SIGTERM to this process's children, but not to a chief or another rank.
void terminate_children();

}  // namespace gatherd::os
