#pragma once

#include "core/chief/diagnosis/evidence.h"
#include "core/chief/diagnosis/stack_survey.h"

namespace gatherd::core {

/// Follows an *incident*, which is a failure, a stall or a timeout: it asks the ranks where they
/// are, waits a moment for their answers, and keeps the verdict up to date until the job goes on.
class Inquiry {
 public:
  enum class Trouble : std::uint8_t { nothing, hold_up, failure };

  /// The references must outlive this. `causes` are those that an earlier chief found.
  Inquiry(Roster& roster, Effects& out, Duration stall_after, Findings causes);

  void advance(Time now, Trouble trouble, std::vector<Wait> rounds);
  /// For the last time, unless a rank comes back.
  void conclude(Time now, Trouble trouble, std::vector<Wait> rounds);
  /// There is new evidence: a rank has failed, left or been lost.
  void note_departure(Time now, Rank rank);
  void take(Time now, Rank from, proto::Stack stack);
  void note_standstill(Standstill standstill) { standstill_ = standstill; }

  /// The job is being ended for the present causes, and nothing that follows changes them.
  void close() { is_closed_ = true; }

  [[nodiscard]] const Findings& causes() const { return causes_; }
  /// Empty if there is no incident.
  [[nodiscard]] std::optional<Time> began() const { return began_; }
  /// Whether the answers are still coming in.
  [[nodiscard]] bool is_gathering() const { return is_gathering_; }
  /// Whether they are, and it is the first time since a failure.
  [[nodiscard]] bool is_securing_evidence() const { return is_gathering_ && failed_at_ == asked_; }
  /// Whether all that has happened is that ranks have waited for one that was at work.
  [[nodiscard]] bool is_a_pause() const;
  /// True once each time that the incident's evidence is worth saving.
  bool take_news() { return std::exchange(has_news_, false); }

  StackSurvey& stacks() { return stacks_; }

 private:
  void ask(Time now);
  [[nodiscard]] bool all_have_answered(Time now) const;
  [[nodiscard]] bool awaits_a_slow_answer(Time now) const;
  [[nodiscard]] bool has_a_lapsed_answer(Time now) const;
  [[nodiscard]] bool may_have_moved_on() const;
  Findings find(Time now, std::vector<Wait> rounds, bool is_final);
  void adopt(Findings causes);
  void drop();

  Roster& roster_;
  Effects& out_;
  Duration stall_after_;
  StackSurvey stacks_;
  Findings causes_;
  /// The causes as they were before the first failure.
  Findings earlier_;
  /// This chief has not seen what they rest on, so they stand as long as the failure does.
  bool is_inherited_;
  std::optional<Time> began_;
  std::optional<Time> failed_at_;
  Time asked_{};
  Time last_departure_{};
  Time next_review_{};
  Standstill standstill_ = Standstill::brief;
  bool is_closed_ = false;
  bool is_gathering_ = false;
  bool had_all_answers_ = false;
  bool awaits_stacks_ = false;
  bool has_news_ = false;
};

}  // namespace gatherd::core
