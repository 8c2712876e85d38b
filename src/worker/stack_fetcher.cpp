#include "worker/stack_fetcher.h"

#include "os/process.h"

namespace gatherd::worker {

std::optional<proto::Stack> StackFetcher::poll(core::Time now) try {
  using namespace std::chrono_literals;
  if (!describe_) return proto::Stack{.text = "it is not a Python process"};
  const bool has_ended = !fetch_.valid() || fetch_.wait_for(0s) == std::future_status::ready;
  if (!asked_) {
    // What an overdue fetch has brought since is stale.
    if (has_ended) {
      const auto task = std::make_shared<std::packaged_task<proto::Stack()>>(describe_);
      fetch_ = task->get_future();
      os::start_thread("gatherd-stack", [task] { (*task)(); }).detach();
    }
    asked_ = now;
    return std::nullopt;
  }
  if (!has_ended && now - *asked_ < 2s) return std::nullopt;
  asked_.reset();
  if (has_ended) return fetch_.get();
  return proto::Stack{.text = "its interpreter did not answer: a native call keeps the GIL",
                      .place = proto::Place{.activity = proto::Place::Activity::keeps_the_gil}};
} catch (const std::exception& error) {
  return proto::Stack{.text = error.what()};
}

std::optional<proto::Place> StackFetcher::await_place(core::Duration longest) {
  if (poll(os::now()) || fetch_.wait_for(longest) != std::future_status::ready) return std::nullopt;
  return poll(os::now()).value_or(proto::Stack{}).place;
}

}  // namespace gatherd::worker
