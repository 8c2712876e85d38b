#pragma once

#include <array>
#include <optional>
#include <set>

#include "core/chief/diagnosis/stack_survey.h"
#include "core/chief/diagnosis/stragglers.h"
#include "core/chief/shared/counters.h"

namespace gatherd::core {

enum class RankState : std::uint8_t { running, waiting, silent, lost, left, never_seen };

inline constexpr std::array<std::string_view, 6> rank_state_names = {
    "running", "waiting", "silent", "lost", "left", "never seen"};

/// What viewers are told of a run's newest attempt, by its chief or from its record.
struct JobStatus {
  /// A line of the diagnosis.
  struct Remark {
    /// A fault makes the job unhealthy.
    bool is_fault;
    std::string text;
    bool is_of_a_wait = false;
  };

  struct Wait {
    std::string call;
    Ranks waiting;
    Ranks awaited;
    double seconds;
  };

  struct Listed {
    Rank rank;
    RankState state;
    SeatRecord seat;
  };

  /// Up to this size a job has all its ranks listed. A larger one's would not fit in a frame.
  static constexpr std::int32_t largest_listed_whole = 65'536;

  /// In seconds since the Unix epoch.
  double time = 0;
  std::string dir{};
  /// Empty if no chief answers.
  std::optional<proto::Process> chief{};
  std::optional<AttemptHeader> attempt{};
  /// In rising order. Of a larger job, the first few of each kind.
  std::vector<Listed> ranks{};
  /// These are of all ranks.
  std::array<std::int64_t, rank_state_names.size()> ranks_in_state{};
  proto::Losses losses{};
  std::vector<Remark> remarks{};
  std::vector<Wait> waits{};
  std::vector<Stragglers::Straggler> stragglers{};
  /// The latest rows of `system.jsonl`, with no time and no attempt.
  List machines{};
  /// Since any rank's last call.
  double standstill_seconds = 0;
  Counters counters{};
  std::size_t guests = 0;
  /// Empty unless they were asked for, and the survey is over.
  std::optional<std::vector<StackSurvey::Answer>> stacks{};

  /// Fills in the attempt and its ranks, and adds the remarks that follow from those alone.
  /// `waits` must be filled in already.
  void describe(const AttemptHeader& header, const Roster& roster, Time now);
  /// After `describe`. These attempts have lost rows or calls.
  void mention_earlier_losses(const std::set<AttemptNumber>& attempts);

  [[nodiscard]] std::int32_t world_size() const { return attempt ? attempt->world_size : 0; }
  [[nodiscard]] bool is_healthy() const;

  /// As `gatherd status --json` prints it.
  [[nodiscard]] Dict to_dict() const;
};

}  // namespace gatherd::core
