#include "client/cpp/process_exit.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "client/cpp/after_close.h"
#include "client/cpp/last_words.h"
#include "os/chief_lock.h"
#include "os/directory.h"
#include "os/per_process.h"
#include "os/process.h"

namespace gatherd::client {
namespace {

using namespace std::chrono_literals;

struct OwnChief {
  /// It may be moved, and another job take its name.
  os::PinnedDirectory directory;
  core::Duration patience;
};

struct Registry {
  std::mutex mutex;
  std::vector<std::weak_ptr<worker::Runtime>> runtimes;
  /// Those that must outlive their owners, to tell the exit status.
  std::vector<std::shared_ptr<worker::Runtime>> kept;
  std::vector<std::shared_ptr<const OwnChief>> own_chiefs;
};

Registry& registry() { return os::per_process<Registry>(); }

std::vector<std::shared_ptr<worker::Runtime>> living_runtimes() {
  std::vector<std::shared_ptr<worker::Runtime>> living;
  const std::lock_guard lock(registry().mutex);
  for (const auto& known : registry().runtimes) {
    if (auto runtime = known.lock()) living.push_back(std::move(runtime));
  }
  return living;
}

bool has_open_rank() {
  return std::ranges::any_of(living_runtimes(), [](const auto& runtime) {
    return !runtime->closed() && !runtime->placement().guest;
  });
}

void close_all_for_signal(int signal) {
  try {
    if (!has_open_rank()) note_fatal_signal(signal);
    for (const auto& runtime : living_runtimes()) runtime->close_for_signal(signal);
  } catch (const std::exception& error) {
    os::warn(error.what());
  }
}

void outlive(const OwnChief& chief) {
  core::Stopwatch stopwatch(os::now());
  bool told = false;
  while (os::has_chief(chief.directory.pin())) {
    const core::Duration waited = stopwatch.elapsed(os::now());
    if (waited >= chief.patience) return;
    if (waited > 5s && !std::exchange(told, true)) {
      os::warn("rank 0 is waiting for the other ranks to close, so that the record is complete");
    }
    std::this_thread::sleep_for(10ms);
  }
}

void at_exit(int status, void* /*argument*/) noexcept {
  try {
    close_all({.error = status == 0 ? "" : fmt::format("its process exited with status {}", status),
               .facts = proto::ErrorFacts::of_exit_status(status)},
              true);
    std::unique_lock lock(registry().mutex);
    const auto chiefs = registry().own_chiefs;
    lock.unlock();
    for (const auto& chief : chiefs) {
      if (status == 0) outlive(*chief);
    }
  } catch (const std::exception& error) {
    os::warn(error.what());
  }
}

}  // namespace

void close_at_exit(const std::shared_ptr<worker::Runtime>& runtime) {
  [[maybe_unused]] static const int registered = on_exit(at_exit, nullptr);
  if (!runtime->placement().guest) arrange_last_words(close_all_for_signal);
  const auto own_chief = runtime->own_chief();
  Registry& all = registry();
  const std::lock_guard lock(all.mutex);
  std::erase_if(all.runtimes, [](const auto& known) { return known.expired(); });
  all.runtimes.push_back(runtime);
  if (!own_chief) return;
  std::erase_if(all.own_chiefs,
                [](const auto& chief) { return !os::has_chief(chief->directory.pin()); });
  all.own_chiefs.push_back(std::make_shared<const OwnChief>(
      OwnChief{os::PinnedDirectory(own_chief->dir), own_chief->patience}));
}

void close_all(const proto::Goodbye& goodbye, bool is_final) {
  for (const auto& runtime : living_runtimes()) runtime->close(goodbye);
  if (goodbye.error.empty()) return;
  // Python ends by SIGINT itself after a KeyboardInterrupt, and runs no `exit`.
  if (is_final || goodbye.facts.origin == proto::ErrorFacts::Origin::stop) {
    note_failure(goodbye);
  } else {
    expect_failure(goodbye);
  }
}

void keep_until_exit(const worker::Runtime& runtime) {
  for (auto& living : living_runtimes()) {
    if (living.get() != &runtime || living->closed()) continue;
    const std::lock_guard lock(registry().mutex);
    registry().kept.push_back(std::move(living));
  }
}

void await_exit_status() {
  for (const auto& runtime : living_runtimes()) {
    if (runtime->placement().guest) {
      runtime->close({});
    } else {
      keep_until_exit(*runtime);
      runtime->begin_exit();
    }
  }
}

}  // namespace gatherd::client
