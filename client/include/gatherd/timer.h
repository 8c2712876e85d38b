#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "gatherd/call_options.h"

namespace gatherd {

namespace client {
class Session;
}

/// Times its own life, for the worker's next `log`. `Worker::timer` makes one.
class [[nodiscard]] Timer {
 public:
  Timer(Timer&& other) noexcept = default;
  Timer& operator=(Timer&& other) = delete;
  ~Timer();

 private:
  friend class Worker;
  Timer(std::shared_ptr<client::Session> session, std::string name, CallSite site);

  std::shared_ptr<client::Session> session_;
  std::string name_;
  std::chrono::steady_clock::time_point start_;
};

}  // namespace gatherd
