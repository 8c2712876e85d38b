#pragma once

#include <map>

#include "core/reduce/totals.h"
#include "gatherd/error.h"

namespace gatherd::core {

/// One key's shares of distributed tensors, over all ranks. Each shard counts once, however many
/// ranks report a copy of it, so no rank needs to know which others do.
class ShardTotals {
 public:
  void add(Partial&& share);

  /// Throws `InvalidData` unless each layout's shards were all reported, and equally often.
  void fold_into(Partial& total, const KeyTotals& numbers) &&;

 private:
  struct Layout {
    Partial total;
    std::uint32_t reports = 0;
    /// The sum of a hash of each report's shard, which shows whether they are even.
    std::uint64_t shard_hashes = 0;
  };

  /// The share of shard 0, and for an unknown split the encoded partial.
  std::map<std::pair<proto::Share, std::string>, Layout> layouts_;
};

/// One key's checksums under `same`.
class Agreement {
 public:
  void add(Rank rank, const Partial& partial);

  /// The ranks outside the majority of a shard's holders, or all of them where there is none.
  [[nodiscard]] Ranks dissenters() const;

 private:
  std::map<proto::Share, std::map<proto::Checksum, Ranks>> holders_;
};

}  // namespace gatherd::core
