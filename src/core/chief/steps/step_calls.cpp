#include "core/chief/steps/step_calls.h"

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
void StepCalls::Entry::for_each_value(Visitor&& visitor) const {
  if (!folded) return batch->batch.for_each_value(*call, visitor);
  folded->table.for_each(
      [&](std::string_view name, const Partial& partial) { visitor(name, Partial(partial)); });
}

// Folds as the combiner would, so the bits do not change.
void StepCalls::Entry::absorb(const Entry& later) {
  auto into = std::move(folded);
  const auto add = [&](std::string_view name, Partial&& partial) {
    into->table.add(name, std::move(partial));
  };
  if (!into) {
    into = std::make_unique<Folded>();
    for_each_value(add);
    batch.reset();
  }
  later.for_each_value(add);
  std::vector<CallSet::Span>& more = into->more_places;
  if (CallSet::Span& last = more.empty() ? places : more.back(); last.end == later.places.begin) {
    last.end = later.places.end;
  } else {
    more.push_back(later.places);
  }
  if (later.folded)
    more.insert(more.end(), later.folded->more_places.begin(), later.folded->more_places.end());
  folded = std::move(into);
  time = later.time;
  wait = std::max(wait, later.wait);
  was_written = was_written || later.was_written;
}

void StepCalls::Entry::record() {
  was_written = true;
  if (std::exchange(wait, no_wait) == no_wait) return;
  track->record(places);
  if (!folded) return;
  for (const CallSet::Span& span : std::exchange(folded->more_places, {})) track->record(span);
}

void StepCalls::add(LoggedArrival arrival, WaitId wait, Budget& memory) {
  const proto::LoggedCall& call = *arrival.call;
  if (entries_.empty()) entries_.reserve(2);
  entries_.push_back({std::move(arrival), call.pass, call.time, wait});
  if (entries_.size() >= next_compaction_ || (entries_.size() > 1 && !memory.has_room_for(0))) {
    compact(memory);
  }
}

void StepCalls::sort() {
  const auto key = [](const Entry& entry) { return std::pair(entry.sender, entry.pass.number); };
  if (!std::ranges::is_sorted(entries_, {}, key)) std::ranges::stable_sort(entries_, {}, key);
}

void StepCalls::compact(Budget& memory) {
  sort();
  std::vector<Entry> kept;
  for (Entry& entry : entries_) {
    // A call that rewinds stays apart, as it speaks only for its own keys.
    if (!kept.empty() && kept.back().sender == entry.sender &&
        kept.back().pass.number == entry.pass.number &&
        kept.back().pass.rewinds_through == entry.pass.rewinds_through) {
      kept.back().absorb(entry);
    } else {
      kept.push_back(std::move(entry));
    }
  }
  for (const Entry& entry : kept) {
    if (!entry.folded) continue;
    entry.folded->bytes = bytes_of(entry.folded->table);
    entry.folded->lease = memory.take(entry.folded->bytes);
  }
  entries_ = std::move(kept);
  next_compaction_ = 64 + (8 * entries_.size());
}

std::vector<std::uint32_t> StepCalls::unwritten_lanes(WaitId wait, std::uint32_t depth) const {
  std::vector<std::uint32_t> lanes;
  for (const Entry& entry : entries_) {
    const std::uint32_t lane = std::min(entry.pass.number, depth);
    const auto place = std::ranges::lower_bound(lanes, lane);
    if (entry.wait == wait && (place == lanes.end() || *place != lane)) lanes.insert(place, lane);
  }
  return lanes;
}

StepCalls::Lane StepCalls::write(std::uint32_t lane, std::uint32_t depth, const Ranks& members,
                                 KeyRules& rules) {
  sort();
  Lane result;
  Combiner combiner(members, rules);
  const auto add = [&](std::string_view name, auto&& value) {
    combiner.add(name, std::forward<decltype(value)>(value));
  };
  for (Entry& entry : entries_) {
    if (std::min(entry.pass.number, depth) != lane) continue;
    result.time = std::max(result.time, entry.time);
    result.amends = result.amends || entry.was_written;
    result.had_ranks = result.had_ranks || (entry.was_written && !is_guest(entry.sender));
    combiner.begin_rank(entry.sender, entry.pass);
    if (entry.folded) {
      entry.for_each_value(add);
    } else {
      entry.batch->batch.for_each_encoded(*entry.call, add);
    }
    entry.record();
  }
  result.combined = std::move(combiner).finish();
  return result;
}

bool StepCalls::separate(std::uint32_t depth, WaitId wait) {
  const auto is_old = [&](const Entry& entry) {
    return entry.was_written && entry.pass.number < depth;
  };
  if (std::ranges::none_of(entries_, is_old)) return false;
  bool was_mixed = false;
  for (Entry& entry : entries_) {
    if (entry.wait != no_wait || entry.pass.number < depth) continue;
    entry.wait = wait;
    was_mixed = true;
  }
  return was_mixed;
}

Ranks StepCalls::left_behind(std::uint32_t lane) const {
  const auto first_key = [](const Entry& entry) {
    std::string key;
    entry.for_each_value([&](std::string_view name, const Partial& /*partial*/) {
      if (key.empty()) key = name;
    });
    return key;
  };
  const auto in_lane = [&](const Entry& entry) { return entry.pass.number >= lane; };
  Ranks ranks;
  // They are sorted, so a rank's last entry has its highest pass.
  for (const Entry& entry : entries_) {
    const bool is_last = &entry == &entries_.back() || (&entry + 1)->sender != entry.sender;
    if (is_last && !in_lane(entry) && !is_guest(entry.sender) &&
        first_key(entry) == first_key(*std::ranges::find_if(entries_, in_lane))) {
      ranks.push_back(entry.sender);
    }
  }
  return ranks;
}

void StepCalls::forget_old_passes(std::uint32_t depth) {
  if (depth <= kept_passes) return;
  std::erase_if(entries_, [&](const Entry& entry) {
    return entry.wait == no_wait && entry.pass.number > 0 &&
           entry.pass.number < depth - kept_passes;
  });
}

std::size_t StepCalls::bytes() const {
  std::size_t bytes = 0;
  for (const Entry& entry : entries_)
    bytes += bytes_per_call + (entry.folded ? entry.folded->bytes : entry.call->values.size());
  return bytes;
}

}  // namespace gatherd::core
