#include "core/reduce/shard_totals.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/reduce/checksum.h"

namespace gatherd::core {
namespace {

std::uint64_t hash_of_shard(std::uint32_t shard) {
  return scrambled(scrambled(shard + 1, position_factor), word_factor);
}

bool are_even(std::uint32_t shards, std::uint32_t reports, std::uint64_t shard_hashes) {
  if (reports % shards != 0) return false;
  std::uint64_t each_once = 0;
  for (std::uint32_t shard = 0; shard < shards; ++shard) each_once += hash_of_shard(shard);
  return shard_hashes == each_once * (reports / shards);
}

}  // namespace

void ShardTotals::add(Partial&& share) {
  const std::uint32_t shard = std::exchange(share.share.shard, 0);
  proto::Writer content;
  if (share.share.shards == proto::Share::unknown) proto::write_partial(content, share);
  Layout& layout = layouts_[{share.share, std::string(content.view())}];
  ++layout.reports;
  layout.shard_hashes += hash_of_shard(shard);
  fold_unless_summable(layout.total, std::move(share));
}

void ShardTotals::fold_into(Partial& total, const KeyTotals& numbers) && {
  for (auto& [key, layout] : layouts_) {
    const proto::Share& share = key.first;
    const std::uint32_t shards = std::max(share.shards, 1U);
    const std::uint64_t replicas = std::uint64_t{layout.reports / shards} * share.averaged;
    if (!are_even(shards, layout.reports, layout.shard_hashes) || replicas > UINT32_MAX) {
      throw InvalidData(fmt::format(
          "its tensor has {} shards, and the {} reported here do not cover it evenly; report it "
          "on every rank of its mesh",
          shards, layout.reports));
    }
    numbers.put_into(layout.total);
    layout.total.replicas = static_cast<std::uint32_t>(replicas);
    for (Cell& cell : cells_of(layout.total)) cell.weight /= share.summed;
    fold_totals(total, std::move(layout.total));
  }
}

void Agreement::add(Rank rank, const Partial& partial) {
  holders_[partial.share][std::get<Checksum>(partial.state)].push_back(rank);
}

Ranks Agreement::dissenters() const {
  Ranks dissenters;
  for (const auto& [share, factions] : holders_) {
    std::size_t holders = 0;
    for (const auto& [checksum, ranks] : factions) holders += ranks.size();
    for (const auto& [checksum, ranks] : factions) {
      if (ranks.size() <= holders / 2)
        dissenters.insert(dissenters.end(), ranks.begin(), ranks.end());
    }
  }
  std::ranges::sort(dissenters);
  dissenters.erase(std::ranges::unique(dissenters).begin(), dissenters.end());
  return dissenters;
}

}  // namespace gatherd::core
