#pragma once

#include <map>

#include "core/reduce/totals.h"
#include "gatherd/error.h"

namespace gatherd::core {

/// One key's values of which ranks hold copies, be that known from a share or said by `replicas`.
/// Each counts once, however many ranks report it, so no rank needs to know which others do.
class ShardTotals {
 public:
  /// `reports` ranks have reported it.
  void add(Partial&& share, std::uint32_t reports);

  /// Throws `InvalidData` unless each shard was reported, and all equally often.
  void fold_into(Partial& total, const KeyTotals& numbers, std::size_t world_size) const;

 private:
  struct Layout {
    Partial total;
    std::uint32_t reports = 0;
    /// The sum of a hash of each report's shard, which shows whether they are even.
    std::uint64_t shard_hashes = 0;
  };

  /// The share of shard 0, the replicas, and for an unknown split the encoded partial.
  using Kind = std::tuple<proto::Share, std::uint32_t, std::string>;

  static std::uint32_t copies_of(const Kind& kind, const Layout& layout, std::size_t world_size);

  std::map<Kind, Layout> layouts_;
  /// For each unknown split.
  std::map<proto::Share, Partial> first_reports_;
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
