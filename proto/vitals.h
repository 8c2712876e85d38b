#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "gatherd/error.h"
#include "gatherd/value.h"
#include "proto/samples.h"

namespace gatherd::proto {

/// In bytes. `used` and `limit` are the host's or a cgroup's, whichever has less room.
struct Memory {
  std::uint64_t resident = 0;
  std::uint64_t used = 0;
  std::uint64_t limit = 0;
  bool of_cgroup = false;

  [[nodiscard]] Dict to_dict() const;
};

/// Evenly spaced ranks. The groups of a mesh are one such run each, however large.
struct RankRun {
  Rank first = 0;
  Rank stride = 1;
  Rank count = 1;
};

/// `ranks` must be in rising order.
std::vector<RankRun> runs_of(const Ranks& ranks);
/// In rising order, without those that are not below `world_size`.
Ranks ranks_in(const std::vector<RankRun>& runs, std::int32_t world_size);

/// One of the job's own collectives, as one rank has made it.
struct JobCall {
  /// Counts a group's collectives from 1.
  std::uint64_t number = 0;
  std::string name{};
  /// Empty unless all members must have the same.
  std::string size{};
  bool is_finished = false;
  std::chrono::milliseconds age{};
  /// Set for a send or a receive, which has no number. The rank itself for a receive from any.
  std::optional<Rank> peer{};
};

/// How far a rank has come in one of the job's own groups.
struct JobGroup {
  /// The same on every member.
  std::string id{};
  std::string label{};
  /// Empty for all ranks.
  std::vector<RankRun> members{};
  /// The number of the last collective that it has enqueued.
  std::uint64_t entered = 0;
  /// The last few that have finished, and the oldest few that have not.
  std::vector<JobCall> calls{};
  /// After which its unfinished calls time out. Zero if that is not known.
  std::chrono::milliseconds timeout{};
};

/// Why a rank cannot read PyTorch's flight recorder.
enum class RecorderTrouble : std::uint8_t { none, off, too_large, other_functions, other_format };

using JobGroups = std::vector<JobGroup>;

/// What sampling has shown of a rank's steps.
struct Pace {
  std::uint64_t steps = 0;
  /// The sum, over those steps, of the share of each that it spent in collectives.
  double waited = 0;
  std::int64_t last_step = 0;
};

struct Vitals {
  Memory memory{};
  Pace pace{};
  /// Changes whenever one of the job's own collectives begins or ends, last `idle` ago.
  std::uint64_t progress = 0;
  std::chrono::milliseconds idle{};
  bool is_waiting = false;
  /// Its program has ended, and it only waits to learn its exit status.
  bool is_exiting = false;
  /// Only in answer to a survey, and before a goodbye.
  std::optional<JobGroups> groups{};
  RecorderTrouble recorder_trouble = RecorderTrouble::none;
  std::optional<Samples> samples{};
};

}  // namespace gatherd::proto
