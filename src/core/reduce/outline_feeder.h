#pragma once

#include <span>

#include "core/reduce/early_fold.h"

namespace gatherd::core {

/// Tells a `Combiner` of folded calls. Of a rank whose outlines are those of the rank before, it
/// looks only at the values that are the rank's own, so the time grows with keys plus ranks.
class OutlineFeeder {
 public:
  struct Call {
    const EarlyFold::Outline* outline;
    proto::Pass pass;
  };

  /// The references, and the outlines, must outlive this.
  OutlineFeeder(const EarlyFold& fold, Combiner& combiner) : fold_(fold), combiner_(combiner) {}

  /// All the calls of the next rank.
  void add_rank(Rank rank, std::span<const Call> calls);
  /// One call of a rank that has others, which are not folded. Only after a `pause`.
  void add_call(Rank rank, const Call& call);
  /// Must come before any other use of the combiner.
  void pause();

 private:
  struct OwnValue {
    std::size_t call;
    std::uint32_t key;
    /// Empty if the value is kept.
    std::string_view stand_in;
  };

  void sort_out_keys();

  const EarlyFold& fold_;
  Combiner& combiner_;
  /// The calls of the last rank that was told in full, and how many like it have followed.
  std::vector<Call> model_;
  std::size_t followers_ = 0;
  std::vector<OwnValue> own_values_;
  std::vector<std::uint32_t> common_keys_;
};

}  // namespace gatherd::core
