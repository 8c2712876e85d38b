#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "core/chief/shared/finding.h"
#include "core/chief/shared/marks.h"
#include "gatherd/row.h"
#include "proto/messages.h"

/// What the chief hands to the record, and gets back from it after a restart.
namespace gatherd::core {

enum class SeatState : std::uint8_t { never_seen, connected, closed, failed, lost };

struct SeatRecord {
  SeatState state = SeatState::never_seen;
  std::string incarnation{};
  proto::Process process{};
  /// How it failed or was lost, such as "left with an error: ...".
  std::string failure{};
  std::string last_call{};
  /// In seconds since the Unix epoch, or 0 if it is not known.
  double last_call_time = 0;
  proto::StepsByPhase last_steps{};
  proto::Losses losses{};
  proto::Memory memory{};
  /// It had been logging when it was lost, and the calls that it had yet to send were not found.
  bool may_lack_last_calls = false;
  /// It is lost, and not just silent: its process is known to have ended.
  bool has_died = false;
  proto::RecorderTrouble recorder_trouble = proto::RecorderTrouble::none;

  /// The JSON members `last_steps`, `dropped_calls`, `skipped_values` and `memory`.
  [[nodiscard]] Dict progress() const;
};

enum class AttemptOutcome : std::uint8_t { running, completed, incomplete, failed, interrupted };

inline constexpr std::array<std::string_view, 5> outcome_names = {
    "running", "completed", "incomplete", "failed", "interrupted"};

/// How `AttemptHeader::job` begins for a launch by `gatherd run`.
inline constexpr std::string_view own_launcher_prefix = "run-";

struct AttemptHeader {
  AttemptNumber number = 0;
  std::string job{};
  std::int32_t world_size = 0;
  AttemptOutcome outcome = AttemptOutcome::running;
  /// The rank that made it fail, and how. Until `findings` say that, it is the first to fail.
  std::optional<Rank> failed_rank{};
  std::string failure{};
  /// That of the lowest rank that has sent one.
  Dict config{};
  std::optional<Rank> config_rank{};
  /// The root cause comes first.
  Findings findings{};
  /// Rows that the disk did not take. The record counts them, so no update changes this.
  std::uint64_t lost_rows = 0;
  bool guests_dropped_calls = false;
  /// The `Hello::program` of the lowest rank that has sent one. That rank is not recorded.
  Dict program{};
  std::optional<Rank> program_rank{};

  [[nodiscard]] bool tells_of_losses() const { return lost_rows > 0 || guests_dropped_calls; }
  /// Whether its ranks were told to stop from outside.
  [[nodiscard]] bool was_stopped() const;
};

/// The rows that a chief has made, and its disk has not taken.
struct Shortfall {
  /// They wait for another try.
  std::uint64_t kept_rows = 0;
  /// Since the chief started.
  std::uint64_t dropped_rows = 0;
  /// Why the last try failed. Empty if it did not.
  std::string cause{};
};

using SharedRow = std::shared_ptr<const Row>;

/// About how much memory it takes.
std::size_t bytes_of(const Row& row);

/// Updates are numbered from 1, and the record confirms them in order.
using Ticket = std::uint64_t;

struct RecordUpdate {
  struct SeatChange {
    AttemptNumber attempt;
    Rank rank;
    SeatRecord seat;
  };

  /// It replaces one of the same attempt and time.
  struct Incident {
    AttemptNumber attempt;
    /// In seconds since the Unix epoch.
    double time;
    std::string json;
  };

  Ticket ticket = 1;
  std::vector<SharedRow> rows{};
  /// Changes only. They must reach the disk together with `rows`, or not at all.
  Marks marks{};
  std::vector<AttemptHeader> attempts{};
  std::vector<SeatChange> seats{};
  std::vector<Incident> incidents{};
  /// For `time.jsonl` and `system.jsonl`.
  std::vector<Dict> time_windows{};
  std::vector<Dict> system_rows{};
};

struct AttemptHistory {
  AttemptHeader header{};
  std::vector<SeatRecord> seats{};

  /// Whether one of its workers may still be alive, and come back.
  [[nodiscard]] bool may_resume() const;
};

struct RunHistory {
  std::map<AttemptNumber, AttemptHistory> attempts{};
  Marks marks{};

  void apply(const RecordUpdate& update);
  /// Those that have lost rows, or calls of `log`.
  [[nodiscard]] std::set<AttemptNumber> attempts_with_losses() const;
};

}  // namespace gatherd::core
