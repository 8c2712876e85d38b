#pragma once

#include <string>
#include <vector>

#include "core/clock.h"
#include "proto/codec.h"

namespace gatherd::core {

/// What a worker's state machines want done. Their owner does it and empties the lists.
struct Outbox {
  std::vector<Bytes> frames;
  std::vector<std::string> warnings;

  void send(const proto::Message& message) { frames.push_back(proto::encode(message)); }
};

/// When to send a message again that has had no answer: ever less often.
class Retry {
 public:
  void start(Time now) {
    wait_ = std::chrono::seconds(2);
    due_ = now + wait_;
  }

  /// If it is time, schedules the next try and returns true.
  bool restart_if_due(Time now) {
    if (now < due_) return false;
    wait_ = std::min<Duration>(2 * wait_, std::chrono::seconds(16));
    due_ = now + wait_;
    return true;
  }

 private:
  Duration wait_{};
  Time due_{};
};

}  // namespace gatherd::core
