#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/name_index.h"
#include "core/reduce/content_totals.h"
#include "core/reduce/extremes.h"
#include "core/reduce/key_rules.h"
#include "core/reduce/owners.h"
#include "core/reduce/shard_totals.h"
#include "core/reduce/step_time.h"
#include "core/reduce/totals.h"
#include "core/wording.h"
#include "proto/failure.h"
#include "proto/log_batch.h"

namespace gatherd::core {

struct KeyError {
  std::string key;
  proto::Failure failure;
};

/// How long each rank that has a timer spent in it, per use.
struct SectionTimes {
  std::string key;
  std::vector<std::pair<Rank, double>> seconds;
};

/// The dicts are keyed by metric, and hold what the record's fields of the same names hold.
struct Combined {
  Dict metrics;
  Dict text;
  Dict differs;
  Dict nonfinite;
  Dict contributors;
  Dict per_rank;
  Dict extremes;
  Dict passes;
  Dict rewinds;
  std::vector<KeyError> errors;
  std::vector<SectionTimes> timers;
  std::int64_t ranks = 0;
  std::int64_t guests = 0;
  std::uint32_t pass = 0;

  /// What a collective returns: the metrics, and then the texts.
  [[nodiscard]] Dict metrics_and_text() const;
};

/// Reduces metrics across ranks. Their numbers go into exact totals. Beside that, it goes through
/// the ranks in rising order, to see who reported what and to finish what needs each rank's own.
class Combiner {
 public:
  /// A `per_rank` key also gets a list with an entry for each of `members`. Both references must
  /// outlive this. `world_size` is needed only if the members are not the whole job.
  Combiner(const Ranks& members, KeyRules& rules, std::size_t world_size = 0);

  /// Ranks, and then guests, must come in rising order. The current one may come again.
  void begin_rank(Rank rank, const proto::Pass& pass = {});
  void add(std::string_view name, Partial&& partial);
  /// Takes the next partial from `in`. Throws `Malformed`.
  void add(std::string_view name, proto::Reader& in);
  /// For a value, or a stand-in, whose numbers come by `add_totals`.
  void add_without_numbers(std::string_view name, Partial&& partial);
  /// The last `count` ranks have the same stand-ins for this key as the rank before them.
  void repeat(std::string_view name, std::size_t count);
  /// Does nothing for a key that no rank has reported.
  void add_totals(std::string_view name, const KeyTotals& totals);

  [[nodiscard]] std::size_t key_count() const { return keys_.size(); }
  [[nodiscard]] Combined finish() &&;

 private:
  /// What few keys need.
  struct Rare {
    ShardTotals shards;
    std::unique_ptr<ContentTotals> contents;
    StepTime step_time;
    /// For a timer, over all uses and ranks.
    double seconds = 0;
    Agreement agreement;
    Ranks nonfinite;
    Factions reducers;
    Factions spoilers;
    Extremes extremes;
    std::vector<std::pair<Rank, Partial>> per_rank;
  };

  struct Key {
    Rank pending_rank = -1;
    RankValue pending;
    /// If it is summable, its numbers are those of `totals`, from when the key is finished.
    Partial total;
    KeyTotals totals;
    /// The ranks in `total`, as positions in `ranks_`: a leading run, and any that follow a gap.
    std::uint32_t leading_ranks = 0;
    std::vector<std::uint32_t> later_ranks;
    std::uint32_t pending_position = 0;
    Rank first_rank = -1;
    std::int64_t contributors = 0;
    KeyRules::Traits traits;
    std::uint32_t pass = 0;
    std::int64_t rewinds_through = -1;
    std::unique_ptr<Rare> rare_parts;

    Rare& rare();
  };

  Key& key_of_this_rank(std::string_view name);
  static void add_to(Key& key, Partial&& partial);
  void add_of_open_owner(std::string_view name, Partial&& partial);
  /// Of the rank's readings, those that are left have not been replaced, and so count.
  static void settle_readings(Key& key);
  /// Leaves a cell of the same squares in the place of `Contents`, which counts only for the rank.
  static void take_contents(Key& key, std::span<Partial> partials);
  static void take_times(Key& key, std::span<Partial> partials);
  void close_rank(Key& key);
  /// What `close_rank` comes to for most values, at a third of the cost. False for the others.
  static bool add_plain_number(Key& key);
  static void keep_own_results(Key& key, std::span<const Partial> partials);
  /// For the results of `key`, which are those of `out` from `first_metric` on.
  static void add_pass(std::string_view name, const Key& key, std::size_t first_metric,
                       Combined& out);
  /// False, once it has noted who differs, if the rank's reducer is not that of the others.
  bool check_reducer(Key& key, const Partial& partial) const;
  static void add_to_total(Key& key, Partial&& partial);
  [[nodiscard]] Ranks ranks_in_total(const Key& key) const;
  /// The names that keys with an owner have in the row. Empty if no key has one.
  std::vector<std::string> names_by_owner(Combined& out) const;
  void finish_key(std::string_view name, Key& key, Combined& out) const;
  /// These throw `InvalidData` for values that have no result.
  void add_results(std::string_view name, Key& key, Combined& out) const;
  void add_suffixed(std::string_view name, Reducer reducer, Results results, Combined& out) const;
  static Results finish_timer(std::string_view name, Key& key, Combined& out);
  void add_per_rank(std::string_view name, const Key& key, Combined& out) const;

  const Ranks& members_;
  KeyRules& rules_;
  std::size_t world_size_;
  OpenOwners open_owners_;
  bool has_owners_ = false;
  proto::Pass pass_;
  std::uint32_t highest_pass_ = 0;
  NameIndex names_;
  std::vector<Key> keys_;
  Ranks ranks_;
};

}  // namespace gatherd::core
