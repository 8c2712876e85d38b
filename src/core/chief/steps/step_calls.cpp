#include "core/chief/steps/step_calls.h"

#include <algorithm>

#include "core/reduce/metric_table.h"

#include "core/reduce/outline_feeder.h"

namespace gatherd::core {

template <class Visitor>
void StepCalls::for_each_value(const Entry& entry, Visitor&& visitor) const {
  if (entry.folded) return early_->fold.for_each_value(entry.folded->outline, visitor);
  entry.batch->batch.for_each_value(*entry.call, visitor);
}

std::size_t StepCalls::Entry::bytes() const {
  return bytes_per_call + (folded ? folded->outline.own_bytes() : call->values.size());
}

void StepCalls::Entry::absorb(const Entry& later) {
  std::vector<CallSet::Span>& more = folded->more_places;
  if (CallSet::Span& last = more.empty() ? places : more.back(); last.end == later.places.begin) {
    last.end = later.places.end;
  } else {
    more.push_back(later.places);
  }
  if (later.folded)
    more.insert(more.end(), later.folded->more_places.begin(), later.folded->more_places.end());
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

void StepCalls::add(LoggedArrival arrival, WaitId wait, Budget& memory, KeyRules& rules) {
  const proto::LoggedCall& call = *arrival.call;
  if (entries_.empty()) entries_.reserve(2);
  entries_.push_back({std::move(arrival), call.pass, call.time, wait});
  if (Entry& entry = entries_.back(); entry.sent != nullptr) {
    if (!early_) early_ = std::make_unique<Early>(memory, rules);
    entry.folded = std::make_unique<Folded>(Folded{early_->fold.adopt(*entry.sent, call.values)});
    early_->entry_bytes += entry.bytes();
  } else {
    encoded_bytes_ += entry.bytes();
  }
  const bool folds_all = (early_ && early_->takes_every_call) || would_shrink_if_folded(memory);
  const bool compacts = is_due_for_compaction(memory);
  if (!folds_all && !compacts && !early_) return;
  if (!early_) early_ = std::make_unique<Early>(memory, rules);
  if (folds_all && !std::exchange(early_->takes_every_call, true)) {
    for (Entry& entry : entries_) fold(entry);
  }
  if (folds_all) fold(entries_.back());
  if (compacts) compact();
  renew_lease();
}

bool StepCalls::is_due_for_compaction(const Budget& memory) const {
  if (entries_.size() >= 64 + (8 * compacted_)) return true;
  return !memory.has_room_for(0) && entries_.size() > (compacted_ > 64 ? 2 * compacted_ : 1);
}

bool StepCalls::would_shrink_if_folded(const Budget& memory) const {
  if (entries_.size() >= 8 && encoded_bytes_ >= limits::mib) return true;
  // Folding early costs time, so smaller steps wait until memory is half full.
  return entries_.size() >= 32 && encoded_bytes_ >= 4 * bytes_per_call * entries_.size() &&
         !memory.has_room_for(memory.used());
}

void StepCalls::sort() {
  const auto key = [](const Entry& entry) { return std::pair(entry.sender, entry.pass.number); };
  if (std::ranges::is_sorted(entries_, {}, key)) return;
  // Entries are large, so each is moved only once.
  std::vector<std::pair<decltype(key(entries_[0])), Entry*>> order;
  order.reserve(entries_.size());
  for (Entry& entry : entries_) order.emplace_back(key(entry), &entry);
  std::ranges::sort(order);
  std::vector<Entry> sorted;
  sorted.reserve(entries_.size());
  for (const auto& [own_key, entry] : order) sorted.push_back(std::move(*entry));
  entries_ = std::move(sorted);
}

void StepCalls::fold(Entry& entry) {
  if (entry.folded) return;
  for_each_value(entry, [&](std::string_view name, const Partial& partial) {
    early_->fold.add_and_note(name, entry.pass.number, partial);
  });
  encoded_bytes_ -= entry.bytes();
  entry.folded = std::make_unique<Folded>(Folded{early_->fold.take_outline()});
  entry.batch.reset();
  early_->entry_bytes += entry.bytes();
}

// The table folds as the combiner would, so a rank's own results do not change.
void StepCalls::fold_together(std::span<Entry> entries) {
  MetricTable table;
  for (const Entry& entry : entries) {
    for_each_value(entry, [&](std::string_view name, Partial& partial) {
      if (!entry.folded) early_->fold.add(name, entry.pass.number, partial);
      table.add(name, std::exchange(partial, {}));
    });
  }
  table.for_each(
      [&](std::string_view name, const Partial& partial) { early_->fold.note(name, partial); });
  Entry& first = entries.front();
  if (!first.folded) first.folded = std::make_unique<Folded>();
  first.folded->outline = early_->fold.take_outline();
  first.batch.reset();
  for (const Entry& later : entries.subspan(1)) first.absorb(later);
}

void StepCalls::compact() {
  sort();
  std::vector<Entry> kept;
  for (auto first = entries_.begin(); first != entries_.end();) {
    // A call that rewinds stays apart, as it speaks only for its own keys.
    const auto end = std::find_if(first, entries_.end(), [&](const Entry& entry) {
      return entry.sender != first->sender || entry.pass.number != first->pass.number ||
             entry.pass.rewinds_through != first->pass.rewinds_through;
    });
    if (end - first > 1) fold_together({first, end});
    kept.push_back(std::move(*std::exchange(first, end)));
  }
  entries_ = std::move(kept);
  compacted_ = entries_.size();
  early_->fold.forget_unused_outlines();
  measure();
}

void StepCalls::measure() {
  encoded_bytes_ = 0;
  if (early_) early_->entry_bytes = 0;
  for (const Entry& entry : entries_)
    (entry.folded ? early_->entry_bytes : encoded_bytes_) += entry.bytes();
}

void StepCalls::renew_lease() {
  if (early_->entry_bytes == 0) return early_.reset();
  early_->lease = early_->memory.take(early_->entry_bytes + early_->fold.bytes());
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
  std::optional<OutlineFeeder> feeder;
  if (early_) feeder.emplace(early_->fold, combiner);
  std::vector<const Entry*> of_rank;
  std::vector<OutlineFeeder::Call> outlines;
  const auto add_rank = [&] {
    if (feeder && outlines.size() == of_rank.size())
      return feeder->add_rank(of_rank[0]->sender, outlines);
    if (feeder) feeder->pause();
    for (const Entry* entry : of_rank) {
      if (feeder && entry->folded) {
        feeder->add_call(entry->sender, {&entry->folded->outline, entry->pass});
        continue;
      }
      combiner.begin_rank(entry->sender, entry->pass);
      entry->batch->batch.for_each_encoded(
          *entry->call, [&](std::string_view name, proto::Reader& in) { combiner.add(name, in); });
    }
  };
  for (Entry& entry : entries_) {
    if (std::min(entry.pass.number, depth) != lane) continue;
    result.time = std::max(result.time, entry.time);
    result.amends = result.amends || entry.was_written;
    result.had_ranks = result.had_ranks || (entry.was_written && !is_guest(entry.sender));
    if (!of_rank.empty() && of_rank[0]->sender != entry.sender) {
      add_rank();
      of_rank.clear();
      outlines.clear();
    }
    of_rank.push_back(&entry);
    if (entry.folded) outlines.push_back({&entry.folded->outline, entry.pass});
    entry.record();
  }
  if (!of_rank.empty()) add_rank();
  if (feeder) feeder->pause();
  if (early_) early_->fold.add_totals_to(combiner, lane, lane < depth ? lane : UINT32_MAX);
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
  const auto first_key = [&](const Entry& entry) {
    std::string key;
    for_each_value(entry, [&](std::string_view name, const Partial& /*partial*/) {
      if (key.empty()) key = name;
    });
    return key;
  };
  const auto in_lane = [&](const Entry& entry) { return entry.pass.number >= lane; };
  const auto first_in_lane = std::ranges::find_if(entries_, in_lane);
  if (first_in_lane == entries_.end()) return {};
  const std::string key_of_lane = first_key(*first_in_lane);
  Ranks ranks;
  // They are sorted, so a rank's last entry has its highest pass.
  for (const Entry& entry : entries_) {
    const bool is_last = &entry == &entries_.back() || (&entry + 1)->sender != entry.sender;
    if (is_last && !in_lane(entry) && !is_guest(entry.sender) && first_key(entry) == key_of_lane) {
      ranks.push_back(entry.sender);
    }
  }
  return ranks;
}

void StepCalls::forget_old_passes(std::uint32_t depth) {
  if (depth <= kept_passes + 1) return;
  // A pass has its totals in common, so it goes whole or not at all.
  std::uint32_t first_kept = depth - kept_passes;
  for (const Entry& entry : entries_) {
    if (entry.wait != no_wait && entry.pass.number > 0)
      first_kept = std::min(first_kept, entry.pass.number);
  }
  std::erase_if(entries_, [&](const Entry& entry) {
    return entry.pass.number > 0 && entry.pass.number < first_kept;
  });
  measure();
  if (!early_) return;
  if (first_kept > 1) early_->fold.forget(1, first_kept - 1);
  renew_lease();
}

std::size_t StepCalls::bytes() const {
  return encoded_bytes_ + (early_ ? early_->entry_bytes + early_->fold.bytes() : 0);
}

}  // namespace gatherd::core
