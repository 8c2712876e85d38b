#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "proto/vitals.h"

namespace gatherd::worker {

/// Whether a process is in a collective, and a number that changes when one begins or ends.
struct Motion {
  std::uint64_t progress = 0;
  bool is_waiting = false;

  Motion& operator+=(Motion other) {
    progress += other.progress;
    is_waiting = is_waiting || other.is_waiting;
    return *this;
  }
};

/// PyTorch's flight recorders, for Gloo and NCCL. They are called as PyTorch's own watchdog calls
/// them, without Python and its lock. A function is looked up by a name that spells out its
/// signature, so one that has changed is not found. Any call may block, and none throws.
class FlightRecorders {
 public:
  /// Finds those that this process has loaded by now.
  void look_up();

  /// Takes some tens of microseconds.
  Motion motion();
  /// Takes tens of milliseconds, and asks CUDA about NCCL's unfinished work.
  [[nodiscard]] proto::JobGroups groups() const;

 private:
  struct Recorder {
    std::string backend;
    void* function;
    bool takes_backend;
    bool is_in_use = false;

    [[nodiscard]] std::string dump(bool with_entries) const;
  };

  std::vector<Recorder> recorders_;
  std::uint64_t samples_ = 0;
};

// These read a recorder's JSON, and throw `Error` if it is not as expected.
Motion motion_in(std::string_view dump);
/// `now` is in seconds since the Unix epoch. Every group has its `members` listed, if they are
/// known.
proto::JobGroups groups_in(std::string_view dump, const std::string& backend, double now);

}  // namespace gatherd::worker
