#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "core/clock.h"

namespace gatherd::chief {

/// Runs the user's `on_finding` command, one at a time and on a thread of its own.
class FindingCommand {
 public:
  /// `warn` is called from any thread, with text that is safe to print.
  FindingCommand(std::string command, std::function<void(const std::string&)> warn);
  FindingCommand(const FindingCommand&) = delete;
  FindingCommand& operator=(const FindingCommand&) = delete;
  /// Gives the runs that are still due a few seconds in all.
  ~FindingCommand();

  /// Never waits. In a storm, findings are left out.
  void run_for(const std::string& finding);

 private:
  void serve();
  /// Returns what went wrong, if anything.
  std::string run(const std::string& finding);
  [[nodiscard]] bool is_out_of_time();

  const std::string command_;
  const std::function<void(const std::string&)> warn_;
  core::Time paid_until_{};
  bool is_storm_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::string> queue_;
  std::optional<core::Time> stop_by_;
  std::thread thread_;
};

/// Runs `command`, unless it is empty, for findings that have come up with no chief to tell of
/// them. It waits a few seconds at most, and warns on standard error.
void run_finding_command(const std::string& command, const std::vector<std::string>& findings);

}  // namespace gatherd::chief
