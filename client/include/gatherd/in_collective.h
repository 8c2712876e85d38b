#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "gatherd/group.h"

namespace gatherd {

namespace client {
class Session;
}

struct InCollectiveOptions {
  /// By default, the whole job.
  std::optional<Group> group{};
  /// A number that must be the same on all members, such as that of the elements.
  std::optional<std::int64_t> size{};
};

/// Says for its own life that the rank is in one of the job's own collectives, such as MPI's.
/// `Worker::in_collective` makes one. It never waits.
class [[nodiscard]] InCollective {
 public:
  InCollective(const InCollective&) = delete;
  InCollective& operator=(const InCollective&) = delete;
  /// During an exception, the collective counts as unfinished.
  ~InCollective();

 private:
  friend class Worker;

  InCollective(std::shared_ptr<client::Session> session, std::string_view name,
               const InCollectiveOptions& options);

  std::shared_ptr<client::Session> session_;
  std::uint64_t group_ = 0;
  std::uint64_t number_ = 0;
  int exceptions_at_start_;
};

}  // namespace gatherd
