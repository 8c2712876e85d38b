#include "worker/stack_fetcher.h"

#include "os/process.h"

namespace gatherd::worker {

std::optional<StackFetcher::Answer> StackFetcher::poll(core::Time now) try {
  using namespace std::chrono_literals;
  if (!describe_) return Answer{false, "it is not a Python process"};
  const bool has_ended = !fetch_.valid() || fetch_.wait_for(0s) == std::future_status::ready;
  if (!asked_) {
    // What an overdue fetch has brought since is stale.
    if (has_ended) {
      const auto task = std::make_shared<std::packaged_task<std::string()>>(describe_);
      fetch_ = task->get_future();
      os::start_thread("gatherd-stack", [task] { (*task)(); }).detach();
    }
    asked_ = now;
    return std::nullopt;
  }
  if (!has_ended && now - *asked_ < 2s) return std::nullopt;
  asked_.reset();
  if (has_ended) return Answer{true, fetch_.get()};
  return Answer{false, "its interpreter did not answer: a native call keeps the GIL"};
} catch (const std::exception& error) {
  return Answer{false, error.what()};
}

}  // namespace gatherd::worker
