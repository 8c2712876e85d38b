#pragma once

#include <map>
#include <optional>

#include "core/clock.h"
#include "os/family.h"

namespace gatherd::worker {

/// What a language can tell of the training thread at one moment.
struct Glance {
  /// Its `file` is empty if that is not known.
  proto::CodeLine line{};
  /// It is in a loader, a backward pass or an optimizer, so its start-up is over.
  bool trains = false;
};

/// What the training thread's calls of gatherd tell.
struct OwnCalls {
  /// Of `log`, by that thread.
  std::uint64_t count = 0;
  /// If it is inside a timer that has the name of a use.
  std::optional<proto::Use> timed{};
};

/// Adds up where one rank's training thread spends its time, and notices whether it gets on. Not
/// thread-safe.
class Profile {
 public:
  struct Counters {
    double cpu_seconds = 0;
    double childrens_cpu_seconds = 0;
    std::uint64_t bytes = 0;
    std::uint64_t calls = 0;
  };

  explicit Profile(core::Time now) : glanced_at_(now) {}

  /// All the time since the last glance goes to this one.
  void note_glance(core::Time now, Glance glance, const OwnCalls& calls, bool has_a_step,
                   bool waits_for_peers);
  /// A rank that `has_queued_collectives` may spin while it waits for them.
  void note_counters(core::Time now, const Counters& counters, bool has_queued_collectives);

  [[nodiscard]] proto::Effort effort(core::Time now) const;
  /// Hands over the time since the last call.
  void move_time_into(proto::Samples& samples);

 private:
  core::Time glanced_at_;
  bool has_started_ = false;
  proto::Spent spent_;
  std::map<proto::CodeLine, double> lines_;

  std::optional<std::pair<core::Time, Counters>> counted_;
  /// The bytes of the last few seconds, of which older ones count for less.
  double recent_bytes_ = 0;
  std::optional<core::Time> worked_at_;
  std::optional<core::Time> computed_at_;
};

}  // namespace gatherd::worker
