#pragma once

#include <map>
#include <mutex>

#include "core/clock.h"
#include "worker/vitals/flight_recorder.h"

namespace gatherd::worker {

/// The collectives that a job tells of itself, through `in_collective`. Thread-safe.
class ReportedCollectives {
 public:
  struct Entry {
    proto::GroupId group = 0;
    std::uint64_t number = 0;
  };

  /// Groups beyond the limit are not followed.
  Entry enter(core::Time now, proto::GroupId id, const proto::GroupSpec& group,
              std::string_view name, std::optional<std::int64_t> size);
  /// One that has failed stays unfinished, as evidence of where the rank was.
  void leave(Entry entry, bool has_failed);

  [[nodiscard]] Motion motion() const;
  [[nodiscard]] proto::JobGroups groups(core::Time now) const;

 private:
  struct Call {
    proto::JobCall call;
    core::Time entered;
  };

  struct Group {
    proto::JobGroup told;
    /// The last few.
    std::vector<Call> calls;
  };

  mutable std::mutex mutex_;
  std::map<proto::GroupId, Group> groups_;
  std::uint64_t entered_ = 0;
  std::uint64_t left_ = 0;
};

}  // namespace gatherd::worker
