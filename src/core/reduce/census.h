#pragma once

#include <memory>
#include <span>

#include "core/reduce/combined.h"
#include "core/reduce/content_totals.h"
#include "core/reduce/extremes.h"
#include "core/reduce/key_rules.h"
#include "core/reduce/shard_totals.h"
#include "core/reduce/step_time.h"
#include "core/wording.h"

namespace gatherd::core {

/// Goes through the ranks' values of one key, in rising order, for all that totals cannot tell:
/// who reported it, whether they agree, which are copies, and what each rank's own result is.
class Census {
 public:
  struct Scope {
    const Ranks& members;
    std::size_t world_size;
    /// All keys of the row.
    const NameIndex& names;
  };

  KeyRules::Traits traits;

  /// A value that each of `ranks` has, whose numbers are in the totals if it is summable. The same
  /// ranks may come again. All spans must be parts of one list, which outlives this.
  void add(std::span<const Rank> ranks, Partial&& partial);
  /// The same for a value whose numbers are not in the totals.
  void add_with_numbers(std::span<const Rank> ranks, Partial&& partial);

  /// Adds the key's results, or its error, to `out`, which already counts its ranks and guests.
  /// It may be called for several keys, if they have the same forms. `totals` may be null.
  void finish(std::string_view name, const KeyTotals* totals, const Scope& scope, Combined& out);

 private:
  /// These deal with the current ranks' values, once all of them have come.
  void close_ranks();
  void settle_readings();
  void count_values(std::span<Partial> partials);
  bool check_reducers(std::span<const Partial> partials);
  void count_contents(Partial& partial, std::span<const Partial> all);
  void keep_own_results(std::span<const Partial> partials);
  void count_time(Partial& partial);
  void count(Partial&& partial);

  [[nodiscard]] Ranks reporters() const;
  /// These throw `InvalidData` for values that have no result.
  [[nodiscard]] Partial total_of(const KeyTotals& totals, std::size_t world_size) const;
  void add_results(std::string_view name, Partial&& total, const Scope& scope, Combined& out) const;
  Results results_of_timer(std::string_view name, const Partial& total, Combined& out) const;
  void add_per_rank(std::string_view name, const Ranks& members, Combined& out) const;

  std::span<const Rank> current_ranks_;
  RankValue current_;

  /// Has the reducer and the options. If it is summable, it lacks the numbers.
  Partial total_;
  std::unique_ptr<KeyTotals> own_totals_;
  std::vector<std::span<const Rank>> reporters_;
  std::int64_t contributors_ = 0;
  Factions reducers_;
  Factions spoilers_;
  Ranks nonfinite_;
  ShardTotals shards_;
  std::unique_ptr<ContentTotals> contents_;
  StepTime step_time_;
  /// For a timer, over all uses and ranks.
  double seconds_ = 0;
  Agreement agreement_;
  Extremes extremes_;
  std::vector<std::pair<Rank, Partial>> per_rank_;
};

}  // namespace gatherd::core
