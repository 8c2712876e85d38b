#pragma once

#include "core/chief/membership/roster.h"

namespace gatherd::core {

/// Ranks that wait, or last waited in vain, in one collective of gatherd's or of the job's own.
struct Wait {
  /// Such as "all_reduce 1204 of group default_pg".
  std::string call;
  Ranks waiting;
  /// Those that are not known to have entered it.
  Ranks awaited;
  Duration age{};
  /// It was seen to last, and is no snapshot of a job in motion.
  bool is_long = false;
  /// If the members made different calls, who made which. `awaited` then has the odd ones.
  std::string mismatch{};
  bool has_timed_out = false;
  /// It has failed, and explains nothing unless a rank fails too.
  bool is_overtaken = false;
  /// Those of `awaited` whose place is not known.
  Ranks unknown{};
  /// How long ago the last member entered, of those that have told.
  Duration since_last_entry = Duration::max();
};

/// How long no rank has made a call or moved on in the job's collectives.
enum class Standstill : std::uint8_t {
  brief,
  /// For `stall_after`, but a rank gets on, or the job has only just begun.
  noticeable,
  unusual
};

/// All that a verdict rests on.
struct Evidence {
  Time now;
  const Roster& roster;
  /// In gatherd's own rounds.
  std::vector<Wait> rounds{};
  /// When the ranks were last asked where they are.
  Time asked{};
  /// What held the job up before any rank had failed.
  Findings earlier{};
  /// No more evidence is to be expected, so a doubtful answer is better than none.
  bool is_final = false;
  /// If a rank has failed, as of then.
  Standstill standstill = Standstill::brief;
  Duration stall_after{};
};

}  // namespace gatherd::core
