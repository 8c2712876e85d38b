#pragma once

#include <map>
#include <memory>
#include <set>

#include "core/chief/shared/marks.h"
#include "core/chief/steps/rank_set.h"
#include "proto/log_batch.h"

namespace gatherd::core {

/// Rises through the job's history, however its ranks lag. The pass from the start has 0. It
/// leaves room, since a slow rank may tell of a pass that came before those which are known.
using PassIndex = std::int64_t;
inline constexpr PassIndex room_between_passes = PassIndex{1} << 20U;

/// A time when some ranks stepped back together, and all that they log until they do so again.
struct JobPass {
  PassIndex order = 0;
  /// The pass that its ranks came from.
  PassIndex parent = 0;
  /// Not 0 if it has turned out to be the first step of that pass.
  PassIndex same_as = 0;
  /// As its first rank told it.
  proto::Pass opening{};
  /// The steps that its ranks go over again.
  std::int64_t first_repeated = INT64_MAX;
  std::int64_t left = -1;
  /// Its ranks, by the `serial` that they have for it.
  std::map<std::uint32_t, RankSet> members{};
  /// Those that have gone on from its first step, and repeated one.
  RankSet ranks{};
  /// The `since` and `number` with which ranks have gone on.
  std::set<std::pair<std::int64_t, std::uint32_t>> goings_on{};
  /// The steps that have a row.
  StepSet written{};

  [[nodiscard]] bool repeats(std::int64_t step) const {
    return first_repeated <= step && step <= left;
  }
};

using SharedPass = std::shared_ptr<JobPass>;

/// The recent passes of one phase, in their order. It lines up each rank's passes with the others'.
class JobPasses {
 public:
  /// Begins with what earlier chiefs have left in `inherited`.
  JobPasses(const Marks& inherited, AttemptNumber attempt, std::string phase, Rank world_size);

  struct Found {
    SharedPass pass;
    /// If set, `home` may now answer otherwise for its steps.
    SharedPass changed{};
  };
  Found find_or_add(Rank rank, const proto::Pass& told);
  /// Null for a pass that the rank has not told of yet.
  [[nodiscard]] SharedPass known(Rank rank, std::uint32_t serial) const;
  /// The pass of that order, or what it has turned out to be. The first if it is forgotten.
  [[nodiscard]] const SharedPass& at(PassIndex order) const;
  /// The last of `pass` and its ancestors that goes over the step. Calls with one home share a row.
  [[nodiscard]] SharedPass home(SharedPass pass, std::int64_t step) const;

  /// True if the rank had not logged in this phase.
  bool note_logging(Rank rank) { return loggers_.add(rank); }
  void note_written(const SharedPass& pass, std::int64_t step);

  [[nodiscard]] const RankSet& loggers() const { return loggers_; }
  [[nodiscard]] bool is_most(std::int64_t ranks) const { return 2 * ranks > loggers_.size(); }
  [[nodiscard]] bool is_the_jobs(const JobPass& pass) const { return is_most(pass.ranks.size()); }
  /// The order of the newest pass that most ranks are in.
  [[nodiscard]] PassIndex jobs_order() const { return jobs_order_; }
  /// The newest pass that most ranks are in and that repeats the step. Failing that, the newest of
  /// those that began below it, or else the first.
  [[nodiscard]] SharedPass jobs_pass_at(std::int64_t step) const;

  void collect_marks(Marks& marks);

 private:
  using History = std::map<PassIndex, SharedPass>;

  SharedPass line_up(Rank rank, const proto::Pass& told);
  SharedPass insert(History::iterator next, const proto::Pass& told);
  void join(const SharedPass& pass, Rank rank, const proto::Pass& told);
  /// True if the steps that it goes over again have changed.
  bool extend(JobPass& pass, Rank rank, const proto::Pass& told, std::int64_t left);
  [[nodiscard]] const SharedPass& parent_of(const JobPass& pass) const;
  void forget_oldest();
  void restore(PassIndex order, std::string_view saved, Rank world_size);

  AttemptNumber attempt_;
  std::string phase_;
  std::size_t most_passes_;
  RankSet loggers_;
  History history_;
  std::multimap<std::uint32_t, SharedPass> by_serial_;
  std::map<std::pair<std::int64_t, std::uint32_t>, SharedPass> by_going_on_;
  PassIndex jobs_order_ = 0;
  /// No pass repeats a later step.
  std::int64_t last_repeated_ = -1;
  /// What the journal is yet to get.
  std::set<PassIndex> changed_;
  std::set<PassIndex> with_new_rows_;
};

}  // namespace gatherd::core
