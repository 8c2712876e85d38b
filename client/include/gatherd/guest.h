#pragma once

#include "gatherd/worker.h"

namespace gatherd {

struct GuestOptions {
  /// The job's run directory, or its chief's address. By default they come from the environment.
  std::string dir{};
  std::string address{};
  /// For the chief's log. It need not be unique.
  std::string name{};
  Seconds connect_timeout{300};
};

/// Logs into a job without being one of its ranks, as a rollout worker or an evaluator does. Nobody
/// waits for it, its steps may come in any order, and all guests' values for a step combine. Its
/// methods are those of `Worker`.
class Guest {
 public:
  /// Returns once the chief has admitted it, which needs a job that is running.
  static Guest connect(const GuestOptions& options = {});

  void log(MetricsView metrics, std::int64_t step, const LogOptions& options = {},
           CallSite site = {}) {
    worker_.log(metrics, step, options, site);
  }
  Timer timer(std::string name, const TimerOptions& options = {}, CallSite site = {}) {
    return worker_.timer(std::move(name), options, site);
  }
  [[nodiscard]] std::optional<Dict> latest(std::string_view phase = "train") const {
    return worker_.latest(phase);
  }
  bool flush() { return worker_.flush(); }
  void close() { worker_.close(); }

 private:
  explicit Guest(Worker worker) : worker_(std::move(worker)) {}

  Worker worker_;
};

inline Guest guest(const GuestOptions& options = {}) { return Guest::connect(options); }

}  // namespace gatherd
