#include "core/chief/steps/open_step.h"

#include <algorithm>

namespace gatherd::core {
namespace {

std::uint64_t bytes_of(const MetricTable& table) {
  std::uint64_t bytes = 0;
  table.for_each([&](std::string_view name, const Partial& partial) {
    bytes += name.size() + (2 * sizeof(Partial)) + heap_bytes(partial);
  });
  return bytes;
}

}  // namespace

template <class Visitor>
void OpenStep::Entry::for_each_value(Visitor&& visitor) const {
  if (!folded) return batch->batch.for_each_value(*call, visitor);
  folded->table.for_each(
      [&](std::string_view name, const Partial& partial) { visitor(name, Partial(partial)); });
}

void OpenStep::add(Rank rank, bool late, std::shared_ptr<const HeldBatch> batch,
                   const proto::LoggedCall& call, Budget& memory) {
  entries_.push_back({late, rank, call.time, std::move(batch), &call, nullptr});
  if (entries_.size() >= next_compaction_ || (entries_.size() > 1 && !memory.has_room_for(0))) {
    compact(memory);
  }
}

void OpenStep::sort() {
  const auto key = [](const Entry& entry) { return std::pair(entry.late, entry.rank); };
  if (!std::ranges::is_sorted(entries_, {}, key)) std::ranges::stable_sort(entries_, {}, key);
}

// Folds each rank's calls in their order, as the combiner would, so the bits do not change.
void OpenStep::compact(Budget& memory) {
  sort();
  std::vector<Entry> kept;
  for (Entry& entry : entries_) {
    if (kept.empty() || kept.back().rank != entry.rank || kept.back().late != entry.late) {
      kept.push_back(std::move(entry));
      continue;
    }
    Entry& into = kept.back();
    auto folded = std::move(into.folded);
    const auto add = [&](std::string_view name, Partial&& partial) {
      folded->table.add(name, std::move(partial));
    };
    if (!folded) {
      folded = std::make_unique<Folded>();
      into.for_each_value(add);
      into.batch.reset();
    }
    entry.for_each_value(add);
    into.time = entry.time;
    into.folded = std::move(folded);
  }
  for (const Entry& entry : kept) {
    if (entry.folded) entry.folded->lease = memory.take(bytes_of(entry.folded->table));
  }
  entries_ = std::move(kept);
  next_compaction_ = 64 + (8 * entries_.size());
}

std::vector<OpenStep::Part> OpenStep::combine(const Ranks& members,
                                              const std::vector<std::string>& per_rank) && {
  sort();
  std::vector<Part> parts;
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    Part part{.late = entry->late, .first_rank = entry->rank, .combined = {}};
    Combiner combiner(members, per_rank);
    for (; entry != entries_.end() && entry->late == part.late &&
           (!part.late || entry->rank == part.first_rank);
         ++entry) {
      part.time = std::max(part.time, entry->time);
      combiner.begin_rank(entry->rank);
      const auto add = [&](std::string_view name, auto&& value) {
        combiner.add(name, std::forward<decltype(value)>(value));
      };
      if (entry->folded) {
        entry->for_each_value(add);
      } else {
        entry->batch->batch.for_each_encoded(*entry->call, add);
      }
    }
    if (combiner.key_count() == 0) continue;
    part.combined = std::move(combiner).finish();
    parts.push_back(std::move(part));
  }
  return parts;
}

}  // namespace gatherd::core
