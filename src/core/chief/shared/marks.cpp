#include "core/chief/shared/marks.h"

#include <algorithm>

namespace gatherd::core {

void CallSet::add(Span span) {
  const auto first = std::ranges::lower_bound(later_, span.begin, {}, &Span::end);
  const auto end = std::ranges::upper_bound(first, later_.end(), span.end, {}, &Span::begin);
  if (first != end) span = {std::min(span.begin, first->begin), std::max(span.end, (end - 1)->end)};
  const auto place = later_.erase(first, end);
  if (span.begin <= first_absent_) {
    first_absent_ = std::max(first_absent_, span.end);
  } else {
    later_.insert(place, span);
  }
}

bool CallSet::contains(std::uint64_t position) const {
  const auto span = std::ranges::upper_bound(later_, position, {}, &Span::end);
  return position < first_absent_ || (span != later_.end() && span->begin <= position);
}

void CallSets::set(Rank rank, CallSet calls) {
  const bool is_last = entries_.empty() || entries_.back().first < rank;
  const auto place =
      is_last ? entries_.end() : std::ranges::lower_bound(entries_, rank, {}, &Entry::first);
  if (is_last || place->first != rank) {
    entries_.emplace(place, rank, std::move(calls));
  } else {
    place->second = std::move(calls);
  }
}

const CallSet* CallSets::find(Rank rank) const {
  const auto found = std::ranges::lower_bound(entries_, rank, {}, &Entry::first);
  return found != entries_.end() && found->first == rank ? &found->second : nullptr;
}

void CallSets::update(const CallSets& newer) {
  const std::ptrdiff_t known = std::ssize(entries_);
  std::ptrdiff_t place = 0;
  for (const Entry& entry : newer.entries_) {
    while (place < known && entries_[place].first < entry.first) ++place;
    if (place < known && entries_[place].first == entry.first) {
      entries_[place] = entry;
    } else {
      entries_.push_back(entry);
    }
  }
  std::ranges::inplace_merge(entries_, entries_.begin() + known, {}, &Entry::first);
}

const CallSet* Marks::calls_of(const SendersInPhase& senders, Rank rank) const {
  const auto sets = calls.find(senders);
  return sets != calls.end() ? sets->second.find(rank) : nullptr;
}

void Marks::update(const Marks& newer) {
  for (const auto& [name, sets] : newer.calls) calls[name].update(sets);
  for (const auto& [name, set] : newer.steps) steps[name] = set;
  for (const auto& [name, round] : newer.rounds) rounds[name] = round;
  for (const auto& [name, text] : newer.saved) saved[name] = text;
}

}  // namespace gatherd::core
