#pragma once

#include <array>
#include <map>
#include <set>

#include "core/chief/steps/kept_steps.h"
#include "core/chief/steps/rank_progress.h"
#include "core/chief/steps/step_calls.h"
#include "core/chief/steps/step_warnings.h"

namespace gatherd::core {

/// Decides when the rows of one phase are written. Every call joins the calls of its step, and a
/// *wait* for the other ranks ends with a row of all the calls in its lane. So a slow rank, a guest
/// and a key with steps of its own all amend, and a rewind opens a new lane.
class PhaseSteps {
 public:
  /// `written` has the steps that an earlier chief wrote. The references must outlive this.
  PhaseSteps(Time now, const AttemptView& attempt, KeptSteps& kept, std::string name,
             StepSet written);

  /// A call that an earlier chief has `recorded` only tells how far the rank has come.
  void add(Time now, LoggedArrival arrival, bool recorded);
  void finish_last_step(Time now, Rank rank);

  /// False if the record has no room for them all.
  bool write_ready(Time now);
  void write_oldest();
  /// Writes the rows that only guests have added to.
  void write_for_guests();
  /// Lets go of a step that `KeptSteps` has.
  void forget(std::int64_t step);

  /// Empty if no row is waited for.
  [[nodiscard]] std::optional<Time> oldest_opened() const;
  [[nodiscard]] std::int64_t last_step(Rank rank) const;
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
    StepCalls calls;
    /// Each wait's line, and its key there.
    std::vector<std::pair<Kind, std::int64_t>> waits;
    std::optional<KeptSteps::Handle> kept;
    /// Rows of the lanes below this may have been written from calls that are forgotten.
    std::uint32_t late_lanes = 0;
    bool has_row_of_ranks = false;
    std::map<std::uint32_t, Ranks> missing_by_lane;
    /// For all but its calls.
    Budget::Lease lease;
  };

  /// Some rank has gone over these steps again, in this pass.
  struct Rewind {
    std::int64_t first;
    std::int64_t last;
    std::uint32_t pass;
  };

  [[nodiscard]] std::uint32_t depth_at(std::int64_t step) const;
  void deepen(const Rewind& rewind);
  void note_rewind(const proto::LoggedCall& call);

  void renew_lease(Step& step);
  Step& open_step(std::int64_t number);
  RowWait& wait_for(Step& step, const LoggedArrival& arrival);
  RowWait& begin_wait(Step& step, Kind kind, RowWait wait);
  RowWait end_wait(Step& step, Kind kind, std::int64_t key);
  void start_patience(std::int64_t after, std::int64_t through);

  [[nodiscard]] bool is_ready(Kind kind);
  [[nodiscard]] std::optional<Kind> oldest_line() const;
  void write_first(Kind kind);
  void write_lane(Step& step, const RowWait& wait, std::uint32_t lane);
  void write_alone(LoggedArrival arrival);
  Row row_of(std::int64_t step, StepCalls::Lane& lane) const;

  const AttemptView& attempt_;
  KeptSteps& kept_;
  std::string name_;
  RankProgress progress_;
  std::map<std::int64_t, Step> steps_;
  std::array<Line, 3> lines_;
  std::uint64_t waits_begun_ = 0;
  std::deque<Rewind> rewinds_;
  StepSet written_;
  bool written_changed_ = false;
  /// The steps that were written in the highest lane so far.
  std::uint32_t highest_lane_ = 0;
  StepSet rewritten_;
  Time now_;
  StepWarnings warnings_;
};

}  // namespace gatherd::core
