#pragma once

#include <map>

#include "base/json.h"
#include "core/chief/shared/finding.h"
#include "proto/vitals.h"

namespace gatherd::cli {

/// A job as its ranks' dumps show it. They are taken for those of a job that has come to a halt.
class DumpedJob {
 public:
  /// Throws `Error`, and then has not changed.
  void add(Rank rank, const JsonFields& dump);

  [[nodiscard]] bool has(Rank rank) const { return ranks_.contains(rank); }
  [[nodiscard]] std::size_t dumps() const { return ranks_.size(); }
  /// Those that a dump shows to exist, and that have none.
  [[nodiscard]] Ranks missing() const;
  [[nodiscard]] core::Findings findings() const;

 private:
  struct Dumped {
    proto::JobGroups groups;
    /// By a group's id: how far its counter has come, if it has no entries.
    std::map<std::string, std::uint64_t> counted;
    /// Where its last call was made.
    std::string place;
  };

  std::map<Rank, Dumped> ranks_;
  Rank size_ = 0;
};

}  // namespace gatherd::cli
