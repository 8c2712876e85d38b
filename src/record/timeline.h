#pragma once

#include <array>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/name_index.h"
#include "core/step_set.h"
#include "gatherd/row.h"

/// Which of a run's values are current, and in which lap. Rows hold only facts, and every reader
/// gets its answer here. This file collects the facts, and going_back.cpp is the rule.
///
/// A *series* is a phase and a group. A *pass* is what its ranks log from an attempt's start, or
/// from a moment when they step back, until they step back again. A *leg* is one key's values in
/// one pass.
namespace gatherd::record {

inline constexpr std::int64_t no_step = INT64_MAX;

enum class Source : std::uint8_t { guests, log, reduce };

/// Orders the passes of a run: the attempt, and then a number. That follows where the pass's first
/// row is in the record, unless the row says that it came before a pass that is known.
using PassOrder = std::pair<std::uint32_t, std::int64_t>;

struct StepRange {
  std::int64_t first;
  std::int64_t last;

  friend bool operator==(const StepRange&, const StepRange&) = default;
};

struct Leg {
  struct Verdict {
    std::uint32_t lap = 0;
    /// From this step on, its values are the job's. Those before are a minority's.
    std::int64_t jobs_from = 0;
    /// What it replaces of the earlier legs in its lap.
    std::optional<StepRange> rewinds{};
    /// The steps at which later legs have replaced it.
    std::vector<StepRange> replaced{};
    /// The extent of the curve before it, unless it has gone back.
    StepRange old_curve{-1, -1};
  };

  /// How many ranks have logged it there. A late row has only those that earlier rows lack.
  struct FirstStep {
    std::int64_t ranks = 0;
    std::int64_t in_earlier_rows = 0;
    bool is_late = false;
  };

  [[nodiscard]] bool is_replaced_at(std::int64_t step) const;
  /// Whether the key's next step will decide what becomes of the value at `step`.
  [[nodiscard]] bool is_undecided_at(std::int64_t step) const;
  /// The lowest step at which over half of `ranks` logged it, or `no_step`.
  [[nodiscard]] std::int64_t first_step_by_most_of(std::int64_t ranks) const;

  PassOrder pass{};
  Source source = Source::log;
  core::StepSet steps{};
  /// For some numbers of ranks, the lowest step that so many logged. Both rise.
  std::vector<std::pair<std::int64_t, std::int64_t>> first_steps_by_ranks{};
  FirstStep first_step{};
  /// When its first and second steps were logged, and the latest of all.
  double began = 0;
  double went_on = 0;
  double ended = 0;
  /// The step that its ranks came back from, if a row tells.
  std::int64_t left = -1;
  /// False if its rows say that it goes over none of its own attempt's steps again.
  bool may_repeat = false;
  /// Whether it has the key's latest row.
  bool is_latest = false;
  bool was_judged = false;
  Verdict verdict{};
};

/// Where a value comes from, as far as that decides between it and others of its key and step.
struct Origin {
  std::shared_ptr<const Leg> leg;
  std::int64_t step = 0;
  /// Rises through the record.
  std::int64_t order = 0;
  bool late = false;
  bool amends = false;
  /// False for `None` and for an error, which leave room for another row's number.
  bool has_value = true;

  [[nodiscard]] std::uint32_t lap() const { return leg->verdict.lap; }
  [[nodiscard]] bool is_replaced() const { return leg->is_replaced_at(step); }
  [[nodiscard]] bool is_the_jobs() const { return step >= leg->verdict.jobs_from; }
  /// Whether it counts instead of `other`, which is at the same step of the same lap.
  [[nodiscard]] bool outranks(const Origin& other) const;
};

/// One value of a row, which must outlive this.
struct RowValue {
  Dict Row::* field;
  const Dict::Item* item;
  Origin origin;
  /// Whether an earlier row of its leg had this step. Only `Timeline::add` tells.
  bool comes_again = false;

  [[nodiscard]] const std::string& key() const { return item->first.as<std::string>(); }
};

/// What the rule needs to know of an attempt.
struct Launch {
  bool has_completed = true;
  /// Equal for attempts with the same config and command line.
  std::string identity{};

  friend bool operator==(const Launch&, const Launch&) = default;
};

/// A time when ranks went back.
struct GoingBack {
  enum Kind : std::uint8_t { rewind, lap, minority };

  Kind kind = rewind;
  PassOrder pass{};
  std::uint32_t series = 0;
  /// From where they went back to, up to the end of the old curve.
  StepRange steps{};
  std::uint32_t in_lap = 0;
  double time = 0;
  std::string_view first_key{};
  std::size_t keys = 0;
};

class Timeline {
 public:
  /// Beyond this many keys, a new one's values replace only those at their own step.
  static constexpr std::size_t most_keys = 200'000;

  struct Curve {
    std::string_view key;
    std::map<PassOrder, std::shared_ptr<Leg>> legs{};
    Leg* latest = nullptr;
    /// The steps that were current when its last leg began.
    core::StepSet before_last_leg{};
  };

  struct Pass {
    /// The most ranks in one of its rows.
    std::int64_t ranks = 0;
    std::uint32_t lap = 0;
    std::int64_t first_step = -1;
    bool has_several_steps = false;
    std::vector<std::pair<Curve*, Leg*>> legs{};
    /// For the values of keys that are beyond `most_keys`.
    std::shared_ptr<Leg> other_keys{};
  };

  struct Series {
    std::string phase;
    /// What stands before its keys in the names of curves.
    std::string prefix;
    std::map<PassOrder, Pass> passes{};
    /// For each attempt, the most ranks in one row.
    std::map<std::uint32_t, std::int64_t> ranks{};
    /// By `Source`.
    std::array<core::NameIndex, 3> keys{};
    std::array<std::deque<Curve>, 3> curves{};
    /// Holds every step at which a value was replaced.
    StepRange rewound{no_step, -1};
    /// Where the last new row by most of its ranks is, as a `PassOrder` counts.
    std::int64_t went_on_at = -1;
  };

  /// `order` must rise from row to row. The origins are right once `settle` was called.
  std::vector<RowValue> add(const Row& row, std::int64_t order);
  /// The same, for a caller that needs no values.
  void note(const Row& row, std::int64_t order);
  /// The same values again, of a row that was added. Those that nothing is kept of are left out.
  std::vector<RowValue> find(const Row& row, std::int64_t order);
  void note_launch(std::uint32_t attempt, Launch launch);

  /// Whether something was added that `settle` must look at.
  [[nodiscard]] bool is_unsettled() const { return is_unsettled_; }
  /// Applies the rule to all that was added.
  void settle();
  /// From now on, undecided values count as decided, so that a change to them is a revision.
  void stop_waiting();

  /// Rises whenever a value that was current and decided is replaced or moves to another lap.
  [[nodiscard]] std::uint64_t revision() const { return revision_; }
  [[nodiscard]] bool has_laps() const { return has_laps_; }
  [[nodiscard]] std::size_t leg_count() const { return leg_count_; }
  /// In the order of their passes.
  [[nodiscard]] const std::vector<GoingBack>& goings_back() const { return goings_back_; }

  std::uint32_t series_of(const Row& row);
  [[nodiscard]] const Series& series(std::uint32_t number) const { return series_[number]; }
  [[nodiscard]] const std::deque<Series>& all_series() const { return series_; }

  /// All that was added, for `restore` in a new timeline of the same release.
  void save(proto::Writer& out) const;
  /// Throws `Malformed`.
  void restore(proto::Reader& in);

  /// The best of the other legs that have the value's key at its step, in its lap.
  [[nodiscard]] std::optional<Origin> rival_of(std::uint32_t series, const RowValue& value) const;

 private:
  /// A series and an attempt, and the `pass` and `subpass` that their rows have.
  using Label = std::tuple<std::uint32_t, std::uint32_t, std::int64_t, std::int64_t>;

  /// `values` may be null.
  void look_up(const Row& row, std::int64_t order, bool adds, std::vector<RowValue>* values);
  /// Empty for a pass that was forgotten.
  std::optional<PassOrder> pass_of(const Label& label, std::int64_t order, bool adds);
  Curve* curve_of(Series& series, Source source, std::string_view key, bool adds);
  /// Null for one that was forgotten.
  const std::shared_ptr<Leg>* leg_of(Series& series, Curve* curve, Source source, PassOrder pass,
                                     bool adds);
  /// Returns whether the leg had the step already.
  bool extend(Curve& curve, Leg& leg, const Row& row, std::int64_t ranks);
  void forget_repeated_tries(Series& series, Curve& curve);

  core::NameIndex series_names_;
  std::deque<Series> series_;
  std::map<Label, std::int64_t> labels_;
  std::map<std::uint32_t, Launch> launches_;
  std::vector<GoingBack> goings_back_;
  std::size_t key_count_ = 0;
  std::size_t leg_count_ = 0;
  std::size_t legs_when_settled_ = 0;
  std::uint64_t revision_ = 0;
  bool is_unsettled_ = false;
  bool has_laps_ = false;
};

}  // namespace gatherd::record
