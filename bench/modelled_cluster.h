#pragma once

#include <algorithm>
#include <queue>
#include <vector>

#include "core/clock.h"
#include "gatherd/bytes.h"
#include "os/process.h"

namespace gatherd::bench {

using core::Duration;
using core::Time;

struct CostModel {
  /// CPU time at each end of a message, on a socket and on a lane.
  Duration per_message{};
  Duration per_lane_message{};
  /// CPU time at each end too, as sockets encrypt.
  Duration per_byte = std::chrono::nanoseconds(1);
  Duration latency{};
  /// How many all processes share, or 0 if each has its own.
  std::size_t cores = 0;
};

/// Processes that run one after another on this thread, each by a clock of its own. A process is
/// charged the time that its code really takes, and what the model says its messages cost.
class ModelledCluster {
 public:
  struct Event {
    Time when;
    std::uint64_t number;
    std::uint32_t to;
    std::uint32_t from;
    /// Empty for a timer, whose `from` says what it is for.
    Bytes frame;
    bool is_on_lane;
  };

  ModelledCluster(CostModel model, std::size_t processes)
      : model_(model), free_(processes), cpu_(processes), cores_(model.cores) {}

  void set_timer(std::uint32_t process, Time when, std::uint32_t purpose) {
    events_.push({when, ++numbered_, process, purpose, {}, false});
  }

  /// From the process that is running, once its code has returned.
  void send(std::uint32_t to, std::uint32_t from, Bytes frame, bool is_on_lane) {
    outgoing_.push_back({{}, ++numbered_, to, from, std::move(frame), is_on_lane});
  }

  /// `run` gets the next event and its process's time. Returns when that process is done.
  template <class Run>
  Time step(Run&& run) {
    const Event event = events_.top();
    events_.pop();
    now_ = event.when;
    const auto core = std::ranges::min_element(cores_);
    const Time start = std::max({now_, free_[event.to], cores_.empty() ? now_ : *core});
    const Time really_began = os::now();
    run(event, start);
    Time clock = start + (os::now() - really_began) + cost_of(event);
    for (Event& message : outgoing_) {
      clock += cost_of(message);
      message.when = clock + (message.is_on_lane ? Duration() : model_.latency);
      events_.push(std::move(message));
    }
    outgoing_.clear();
    cpu_[event.to] += clock - start;
    if (!cores_.empty()) *core = clock;
    return free_[event.to] = clock;
  }

  [[nodiscard]] Time now() const { return now_; }
  [[nodiscard]] Duration cpu_of(std::uint32_t process) const { return cpu_[process]; }

 private:
  struct IsLater {
    bool operator()(const Event& a, const Event& b) const {
      return std::pair(a.when, a.number) > std::pair(b.when, b.number);
    }
  };

  [[nodiscard]] Duration cost_of(const Event& event) const {
    if (event.frame.empty()) return {};
    if (event.is_on_lane) return model_.per_lane_message;
    return model_.per_message + (model_.per_byte * std::ssize(event.frame.view()));
  }

  CostModel model_;
  std::priority_queue<Event, std::vector<Event>, IsLater> events_;
  std::vector<Event> outgoing_;
  std::vector<Time> free_;
  std::vector<Duration> cpu_;
  std::vector<Time> cores_;
  std::uint64_t numbered_ = 0;
  Time now_{};
};

}  // namespace gatherd::bench
