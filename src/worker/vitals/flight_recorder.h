#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "proto/vitals.h"

namespace gatherd::worker {

/// Whether a process is in a collective, and a number that changes when one begins or ends.
struct Motion {
  std::uint64_t progress = 0;
  bool is_waiting = false;
  /// The same for a backend whose calls hold the host, and whose recorder notices their end at
  /// once.
  bool is_blocked = false;

  Motion& operator+=(Motion other) {
    progress += other.progress;
    is_waiting = is_waiting || other.is_waiting;
    is_blocked = is_blocked || other.is_blocked;
    return *this;
  }
};

/// PyTorch's flight recorders, of which each backend has one. They are called as PyTorch's own
/// watchdog calls them, without Python and its lock. A function is looked up by a name that spells
/// out its signature, so one that has changed is not found. Any call may block, and none throws.
class FlightRecorders {
 public:
  /// Finds those that this process has loaded by now.
  void look_up();

  /// Takes some tens of microseconds. Recorders that were empty are asked only now and then,
  /// unless `asks_all`.
  Motion motion(bool asks_all = false);
  /// Takes tens of milliseconds, and asks CUDA about NCCL's unfinished work.
  proto::JobGroups groups();
  [[nodiscard]] proto::RecorderTrouble trouble() const { return trouble_; }

  enum class Signature : std::uint8_t { with_backend, plain, old_string };

 private:
  struct Recorder {
    std::string backend;
    void* function;
    Signature signature;
    bool is_in_use = false;

    [[nodiscard]] std::string dump(bool with_entries) const;
  };

  void look_up_functions();

  std::vector<Recorder> recorders_;
  std::uint64_t samples_ = 0;
  proto::RecorderTrouble trouble_ = proto::RecorderTrouble::none;
};

/// Has this process also read the recorder of a backend of this name, up to 16 of them.
void note_backend_in_use(const std::string& name);

// These read a recorder's JSON, and throw `Error` if it is not as expected.
Motion motion_in(std::string_view dump);
/// `now` is in seconds since the Unix epoch. Every group has its `members` listed, if they are
/// known.
proto::JobGroups groups_in(std::string_view dump, const std::string& backend, double now);
proto::JobGroups groups_in(const JsonFields& dump, const std::string& backend, double now);

}  // namespace gatherd::worker
