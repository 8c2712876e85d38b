#pragma once

#include <array>
#include <map>
#include <set>

#include "core/chief/steps/kept_steps.h"
#include "core/chief/steps/rank_progress.h"
#include "core/chief/steps/step_warnings.h"

namespace gatherd::core {

/// Decides when the rows of one phase are written. Every call joins a draft of its step, and a
/// *wait* for the other ranks ends with a row of all that the draft has. So a slow rank, a guest
/// and a key with steps of its own all amend, and a step that is logged again gets another row.
class PhaseSteps {
 public:
  /// `inherited` is what earlier chiefs left. The references must outlive this.
  PhaseSteps(Time now, const AttemptView& attempt, KeptSteps& kept, std::string name,
             const Marks& inherited);

  /// A call that an earlier chief has `recorded` only tells how far the rank has come.
  void add(Time now, LoggedArrival arrival, bool recorded);
  /// Must follow the calls of a message. No sooner, as one call of a relay's has the values of
  /// others that are yet to be added.
  void save_moved();
  void finish_last_step(Time now, Rank rank);

  /// False if the record has no room for them all.
  bool write_ready(Time now);
  void write_oldest();
  /// Writes the rows that only guests have added to.
  void write_for_guests();
  /// Lets go of a step that `KeptSteps` has.
  void forget(std::int64_t step);
  /// Copies the unwritten drafts that have calls of these ranks to the journal, since nobody would
  /// send those to the next chief. It stops once it has used up `room`, in bytes.
  void save_calls_of(const RankSet& ranks, std::int64_t& room);

  /// Empty if no row is waited for.
  [[nodiscard]] std::optional<Time> oldest_opened() const;
  [[nodiscard]] std::int64_t last_step(Rank rank) const { return progress_[rank].highest; }
  [[nodiscard]] const JobPasses& passes() const { return passes_; }
  void collect_marks(Marks& marks);

 private:
  /// Waits that end in order, so that only the first need be looked at.
  struct Line {
    std::map<std::int64_t, RowWait> waits;
    /// Those that have a `due`, soonest first.
    std::set<std::pair<Time, std::int64_t>> due;
  };

  /// New steps wait in their order. Steps that come again, and guests', in the order they came.
  enum Kind : std::uint8_t { rising, revisited, of_guests };

  struct Step {
    StepDrafts calls;
    std::size_t waits = 0;
    /// The id of its wait in the line of guests, or 0.
    std::int64_t guests_wait = 0;
    std::optional<KeptSteps::Handle> kept{};
  };

  Step& open_step(std::int64_t number);
  /// The job's pass for the one that the call tells.
  SharedPass follow_pass(Rank rank, const proto::LoggedCall& call);
  void add_of_ranks(LoggedArrival arrival, const SharedPass& pass);
  void add_of_guest(LoggedArrival arrival);
  void renew_lease(Draft& draft);
  /// For a draft that has a wait.
  [[nodiscard]] Kind line_of(const Draft& draft) const;
  /// The draft's wait, which is begun if it has none.
  RowWait& wait_for(Step& step, std::int64_t number, Draft& draft, std::optional<Rank> first);
  RowWait& begin_wait(Step& step, Kind kind, RowWait wait);
  RowWait end_wait(Step& step, Kind kind, std::int64_t key);
  void start_patience(std::int64_t after, std::int64_t through);
  void rehome(const JobPass& changed);
  void rehome(std::int64_t number, Draft& draft);
  std::size_t save(std::int64_t step, Draft& draft);
  void restore(std::int64_t id, std::string_view saved);

  [[nodiscard]] bool is_ready(Kind kind);
  /// Of the lines that have a wait and meet the condition.
  template <class Condition>
  [[nodiscard]] std::optional<Kind> oldest_line(Condition condition) const;
  void write_first(Kind kind);
  void write_draft(Step& step, std::int64_t number, Draft& draft, const RowWait* wait);
  void write_guests(Step& step, std::int64_t number);
  void write_alone(LoggedArrival arrival);
  /// Marks the calls as recorded.
  Combined combine(std::span<PassCalls* const> calls, Row& row);
  void publish(Row row, const Combined& combined, bool with_timers);

  const AttemptView& attempt_;
  KeptSteps& kept_;
  std::string name_;
  JobPasses passes_;
  RankProgress progress_;
  std::map<std::int64_t, Step> steps_;
  std::int64_t first_step_ = INT64_MAX;
  std::array<Line, 3> lines_;
  /// For waits and for drafts.
  std::int64_t next_id_ = 1;
  /// The steps with calls of another pass than the first. What other ranks tell may move those.
  std::set<std::int64_t> movable_;
  /// The steps whose saved drafts have traded calls.
  std::set<std::int64_t> moved_;
  /// By a draft's id, what the journal is yet to get. Empty for one that it can drop.
  std::map<std::int64_t, std::string> saved_;
  Time now_;
  StepWarnings warnings_;
};

}  // namespace gatherd::core
