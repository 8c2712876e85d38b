#pragma once

#include "core/chief/diagnosis/bad_values.h"
#include "core/chief/diagnosis/inquiry.h"
#include "core/chief/diagnosis/pace_watch.h"
#include "core/chief/diagnosis/row_alerts.h"
#include "core/chief/diagnosis/spikes.h"
#include "core/chief/diagnosis/stall_watch.h"
#include "core/chief/diagnosis/status.h"
#include "core/chief/usage/time_ledger.h"

namespace gatherd::core {

/// Feeds all that watches one attempt, and puts what they find into one list.
class Diagnosis {
 public:
  /// The references must outlive this. `inherited` is what an earlier chief found.
  Diagnosis(Time now, Roster& roster, Effects& out, Duration stall_after, const TimeLedger& time,
            const Findings& inherited);

  void note_advance(Time when) { stall_.note_advance(when); }
  void note_row(Time now, const Row& row, const std::vector<SectionTimes>& timers);
  void take(Time now, Rank from, proto::Vitals vitals);

  /// `rounds` are the waits in gatherd's own collectives.
  void advance(Time now, bool has_failed, std::vector<Wait> rounds);
  /// The attempt ends.
  void conclude(Time now, bool has_failed, std::vector<Wait> rounds);

  /// The root cause comes first.
  [[nodiscard]] Findings findings() const;
  /// True once for each stall.
  bool take_new_stall(Time now) { return stall_.take_new_stall(now); }
  [[nodiscard]] Duration standstill(Time now) const { return stall_.standstill(now); }
  /// Empty unless a hang is the finding.
  [[nodiscard]] std::optional<Time> hung_since() const { return hung_since_; }
  /// How long a hang has been certain, with ranks waiting in a collective.
  [[nodiscard]] Duration certain_hang(Time now) const;
  [[nodiscard]] std::string stall_text(Time now) const;
  /// For an attempt that runs. `status.waits` must be filled in already.
  void add_to(JobStatus& status, Time now) const;

  Inquiry& inquiry() { return inquiry_; }
  [[nodiscard]] const Inquiry& inquiry() const { return inquiry_; }

 private:
  [[nodiscard]] Inquiry::Trouble trouble(Time now, bool has_failed, std::vector<Wait>& rounds);
  void follow_hang(Time now);
  void note_slow(Finding finding);

  Roster& roster_;
  Effects& out_;
  Duration stall_after_;
  const TimeLedger& time_;
  bool has_told_of_recorder_ = false;
  RowAlerts alerts_;
  StallWatch stall_;
  Inquiry inquiry_;
  BadValues nonfinite_{roster_, Finding::Kind::nonfinite};
  BadValues diverged_{roster_, Finding::Kind::diverged};
  Spikes spikes_{roster_};
  PaceWatch pace_{roster_};
  Findings slow_;
  Findings memory_;
  Findings inherited_;
  /// Of the attempt's end, if ranks never connected.
  std::optional<Finding> absent_;
  Time next_look_{};
  Duration longest_wait_{};
  bool has_failed_ = false;
  bool has_open_round_ = false;
  std::optional<Time> hung_since_;
  /// When a certain hang became the finding.
  std::optional<Time> certain_since_;
};

}  // namespace gatherd::core
