#pragma once

#include <deque>
#include <map>
#include <memory>

#include "core/chief/shared/marks.h"
#include "proto/log_batch.h"

namespace gatherd::core {

/// Some of an attempt's ranks.
class RankSet {
 public:
  /// True if it is new.
  bool add(Rank rank);
  [[nodiscard]] bool has(Rank rank) const {
    return std::cmp_less(rank, members_.size()) && members_[static_cast<std::size_t>(rank)];
  }
  [[nodiscard]] bool overlaps(const RankSet& other) const;
  [[nodiscard]] std::int64_t size() const { return size_; }
  [[nodiscard]] Ranks list() const;

 private:
  std::vector<bool> members_;
  std::int64_t size_ = 0;
};

/// What the ranks have told of one `proto::Pass`, whose `since` and `number` they share.
struct JobPass {
  std::int64_t since = -1;
  std::uint32_t number = 0;
  /// Passes are numbered as the chief first hears of them. The one from the start is 0.
  std::uint64_t order = 0;
  /// The job went back to a step above the first of these, up to the second. Ranks that log at
  /// different rates come back at different steps, and so have `other_names` for this pass.
  std::pair<std::int64_t, std::int64_t> between{};
  std::vector<std::pair<std::int64_t, std::uint32_t>> other_names{};
  bool has_gone_on = false;
  /// The ranks that have gone on from its first step and repeated one, and the steps that they go
  /// over again.
  RankSet ranks{};
  std::int64_t first_repeated = INT64_MAX;
  std::int64_t last_repeated = -1;
  /// The steps that have a row.
  StepSet written{};
  /// The `first_step_try` of the last few rows at its first step, the oldest first.
  std::vector<std::uint32_t> written_tries{};

  [[nodiscard]] bool repeats(std::int64_t step) const {
    return first_repeated <= step && step <= last_repeated;
  }
};

using SharedPass = std::shared_ptr<JobPass>;

/// The recent passes of one phase.
class JobPasses {
 public:
  /// `inherited` says what earlier chiefs have written, and must outlive this.
  JobPasses(const Marks& inherited, AttemptNumber attempt, std::string phase, Rank world_size);

  /// `newest` is the highest order of the passes that the sender has been in.
  SharedPass find_or_add(const proto::Pass& told, std::uint64_t newest);
  /// True if `pass` now repeats more steps, or has more ranks.
  bool note(Rank rank, const proto::Pass& told, const SharedPass& pass);
  /// True if the rank had not logged in this phase.
  bool note_logging(Rank rank) { return loggers_.add(rank); }
  void note_written(const SharedPass& pass, std::int64_t step, std::uint32_t first_step_try = 0);

  /// Its `written` also has the steps of later passes that repeat nothing.
  [[nodiscard]] const SharedPass& first() const { return first_; }
  [[nodiscard]] const RankSet& loggers() const { return loggers_; }
  [[nodiscard]] bool is_most(std::int64_t ranks) const { return 2 * ranks > loggers_.size(); }
  [[nodiscard]] bool is_the_jobs(const JobPass& pass) const { return is_most(pass.ranks.size()); }
  /// The order of the newest pass that most ranks are in.
  [[nodiscard]] std::uint64_t jobs_order() const { return jobs_order_; }
  /// The newest pass that most ranks are in and that repeats the step. Failing that, the newest of
  /// those that began below it, or else the first.
  [[nodiscard]] SharedPass jobs_pass_at(std::int64_t step) const;
  /// Whether the job, or one of `ranks`, went over the step again after `older`, up to `newer`.
  [[nodiscard]] bool repeats_between(const JobPass& older, const JobPass& newer, std::int64_t step,
                                     const RankSet& ranks) const;

  void collect_marks(Marks& marks);

 private:
  [[nodiscard]] PassName name_of(const JobPass& pass) const {
    return {attempt_, phase_, pass.since, pass.number};
  }
  /// The tries are marked like steps, under a number that no pass has.
  [[nodiscard]] PassName name_of_tries(const JobPass& pass) const {
    return {attempt_, phase_, pass.since, ~pass.number};
  }
  [[nodiscard]] SharedPass known_by_another_name(const proto::Pass& told,
                                                 std::uint64_t newest) const;
  void forget_oldest();

  const Marks& inherited_;
  AttemptNumber attempt_;
  std::string phase_;
  std::size_t most_passes_;
  RankSet loggers_;
  std::map<std::pair<std::int64_t, std::uint32_t>, SharedPass> by_name_;
  SharedPass first_;
  /// By order, those that repeat steps.
  std::map<std::uint64_t, SharedPass> repeating_;
  /// All but the first, by order.
  std::deque<SharedPass> later_;
  std::uint64_t passes_seen_ = 0;
  std::uint64_t jobs_order_ = 0;
  /// Those whose `written` has changed, or that were forgotten.
  std::vector<SharedPass> changed_;
};

}  // namespace gatherd::core
