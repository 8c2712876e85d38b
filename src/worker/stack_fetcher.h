#pragma once

#include <functional>
#include <future>
#include <optional>
#include <string>

#include "core/clock.h"
#include "proto/messages.h"

namespace gatherd::worker {

/// Gets the training thread's stack on a thread of its own, as that may wait without end for an
/// interpreter's lock, and heartbeats must not. There is no such thread until someone asks.
class StackFetcher {
 public:
  /// `describe` may be empty, and may throw to say why it has no stack.
  explicit StackFetcher(std::function<proto::Stack()> describe) : describe_(std::move(describe)) {}

  /// Starts a fetch unless one is under way, and returns nothing until it has ended or is overdue.
  std::optional<proto::Stack> poll(core::Time now);
  /// For a process that is about to end. Empty if the answer takes longer.
  std::optional<proto::Place> await_place(core::Duration longest);

 private:
  std::function<proto::Stack()> describe_;
  std::future<proto::Stack> fetch_;
  /// Empty if nobody has been waiting for the present fetch.
  std::optional<core::Time> asked_;
};

}  // namespace gatherd::worker
