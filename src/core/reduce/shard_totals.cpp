#include "core/reduce/shard_totals.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/reduce/checksum.h"
#include "core/wording.h"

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

/// Processors and tiles add in different orders, so sums of equal tensors may differ in rounding.
bool are_sums_of_copies(const Partial& a, const Partial& b) {
  const auto is_near = [](double x, double y, double scale = 0) {
    return std::fabs(x - y) <= 1e-11 * std::max({std::fabs(x), std::fabs(y), scale}) &&
           is_finite(x - y);
  };
  const auto* first = std::get_if<Moments>(&a.state);
  const auto* second = std::get_if<Moments>(&b.state);
  if (first != nullptr && second != nullptr) {
    return std::tie(first->count, first->nonfinite, first->min, first->max) ==
               std::tie(second->count, second->nonfinite, second->min, second->max) &&
           is_near(first->mean, second->mean, first->max - first->min) &&
           is_near(first->squared_deviations, second->squared_deviations);
  }
  const auto* cell = std::get_if<Cell>(&a.state);
  const auto* other = std::get_if<Cell>(&b.state);
  return cell != nullptr && other != nullptr && a.domain == Domain::real &&
         b.domain == Domain::real && cell->weight == other->weight &&
         is_near(cell->value, other->value);
}

bool is_constant_but_zero(const Partial& partial, std::uint32_t reports) {
  const auto* moments = std::get_if<Moments>(&partial.state);
  return moments != nullptr && moments->count > reports && moments->min == moments->max &&
         moments->min != 0;
}

}  // namespace

void ShardTotals::add(Partial&& share, std::uint32_t reports) {
  if (share.replicas > 1 && !has_data(share)) return;
  const std::uint32_t shard = std::exchange(share.share.shard, 0);
  proto::Writer content;
  if (share.share.shards == proto::Share::unknown) {
    const Partial& first = first_reports_.try_emplace(share.share, share).first->second;
    proto::write_partial(content, are_sums_of_copies(first, share) ? first : share);
  }
  Layout& layout = layouts_[{share.share, share.replicas, std::string(content.view())}];
  layout.reports += reports;
  layout.shard_hashes += reports * hash_of_shard(shard);
  fold_unless_summable(layout.total, std::move(share));
}

std::uint32_t ShardTotals::copies_of(const Kind& kind, const Layout& layout,
                                     std::size_t world_size) {
  const auto& [share, replicas, content] = kind;
  if (replicas > 1) {
    if (layout.reports % replicas == 0) return replicas;
    if (replicas == world_size && layout.reports < replicas) return layout.reports;
    throw InvalidData(fmt::format(
        "it has replicas={} and {} of it, so nothing shows which are copies; report it on every "
        "rank that holds a copy",
        replicas, counted(layout.reports, "report")));
  }
  const std::uint32_t shards = std::max(share.shards, 1U);
  const std::uint64_t copies = std::uint64_t{layout.reports / shards} * share.averaged;
  if (!are_even(shards, layout.reports, layout.shard_hashes) || copies > UINT32_MAX) {
    throw InvalidData(fmt::format(
        "its tensor has {} shards, and the {} reported here do not cover it evenly; report it "
        "on every rank of its mesh",
        shards, layout.reports));
  }
  return static_cast<std::uint32_t>(copies);
}

void ShardTotals::fold_into(Partial& total, const KeyTotals& numbers,
                            std::size_t world_size) const {
  bool has_doubt = false;
  const proto::Share* previous = nullptr;
  for (const auto& [kind, layout] : layouts_) {
    const auto& share = std::get<proto::Share>(kind);
    // What differs may be shards, or copies after dropout. Equal constants may be either, too.
    has_doubt =
        has_doubt || (share.shards == proto::Share::unknown &&
                      ((previous != nullptr && *previous == share) ||
                       (layout.reports > 1 && is_constant_but_zero(layout.total, layout.reports))));
    previous = &share;
    const std::uint32_t copies = copies_of(kind, layout, world_size);
    Partial sum = layout.total;
    numbers.put_into(sum);
    sum.replicas = copies;
    for (Cell& cell : cells_of(sum)) cell.weight /= share.summed;
    fold_totals(total, std::move(sum));
  }
  // A layer's other statistics do not depend on how often each element counts.
  if (has_doubt && total.reducer == Reducer::layer) total.omitted |= 1U;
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
