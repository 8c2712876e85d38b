#pragma once

#include <memory>
#include <string>

#include "gatherd/call_options.h"
#include "gatherd/tensor_view.h"

namespace gatherd {

namespace client {
class Session;
}

struct TimerOptions {
  /// On a GPU, the time is what `stream` takes from the section's start to its end.
  Device device = cpu;
  /// A `cudaStream_t`.
  void* stream = nullptr;
};

/// Times its own life, for the worker's next `log`. `Worker::timer` makes one. It never waits.
class [[nodiscard]] Timer {
 public:
  Timer(Timer&& other) noexcept;
  Timer& operator=(Timer&& other) = delete;
  ~Timer();

 private:
  friend class Worker;
  struct Running;

  Timer(std::shared_ptr<client::Session> session, std::string name, const TimerOptions& options,
        CallSite site);

  std::unique_ptr<Running> running_;
};

}  // namespace gatherd
