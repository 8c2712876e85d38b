#pragma once

#include <functional>
#include <future>
#include <optional>
#include <string>

#include "core/clock.h"

namespace gatherd::worker {

/// Gets the training thread's stack on a thread of its own, as that may wait without end for an
/// interpreter's lock, and heartbeats must not. There is no such thread until someone asks.
class StackFetcher {
 public:
  struct Answer {
    bool is_known;
    std::string text;
  };

  /// `describe` may be empty, and may throw to say why it has no stack.
  explicit StackFetcher(std::function<std::string()> describe) : describe_(std::move(describe)) {}

  /// Starts a fetch unless one is under way, and returns nothing until it has ended or is overdue.
  std::optional<Answer> poll(core::Time now);

 private:
  std::function<std::string()> describe_;
  std::future<std::string> fetch_;
  /// Empty if nobody has been waiting for the present fetch.
  std::optional<core::Time> asked_;
};

}  // namespace gatherd::worker
