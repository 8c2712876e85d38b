#pragma once

#include <initializer_list>
#include <optional>

#include "os/file.h"
#include "os/process.h"

namespace gatherd::cli {

bool is_ignored(int signal);

/// Turns signals into something to poll. Make it before any thread, which inherits the blocking.
class SignalQueue {
 public:
  explicit SignalQueue(std::initializer_list<int> signals);

  /// Never waits.
  [[nodiscard]] std::optional<int> take() const;
  [[nodiscard]] int descriptor() const { return queue_.get(); }

 private:
  os::Descriptor queue_;
};

}  // namespace gatherd::cli
