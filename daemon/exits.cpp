#include "daemon/exits.h"

#include <fmt/format.h>
#include <sys/wait.h>

#include <csignal>

#include "chief/finding_command.h"
#include "core/clock.h"
#include "os/process.h"
#include "record/late_endings.h"

namespace gatherd::cli {

int exit_code_of(int status) {
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

std::string ending_of(int status) {
  return WIFEXITED(status) ? fmt::format("exited with code {}", WEXITSTATUS(status))
                           : "was killed by " + os::signal_name(WTERMSIG(status));
}

proto::Goodbye goodbye_for_status(int status) {
  proto::Goodbye told{.error = "its process " + ending_of(status),
                      .facts = proto::ErrorFacts::of_exit_status(exit_code_of(status))};
  if (!WIFEXITED(status)) told.signal = os::signal_name(WTERMSIG(status));
  return told;
}

bool leaves_no_last_words(int status) { return WIFEXITED(status) || WTERMSIG(status) == SIGKILL; }

void settle_late_endings(const std::string& dir, const std::string& on_finding) {
  chief::run_finding_command(on_finding, record::fold_late_endings_if_unserved(dir, {}));
}

void remove_unused_run(const std::filesystem::path& dir) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  std::vector<fs::path> unused = {dir / "metrics.jsonl", dir / "run.json", dir / "tensorboard"};
  for (const auto& entry : fs::directory_iterator(dir, ignored)) {
    if (entry.path().stem() == "chief") unused.push_back(entry.path());
  }
  for (const fs::path& path : unused) fs::remove(path, ignored);
  fs::remove(dir, ignored);
}

}  // namespace gatherd::cli
