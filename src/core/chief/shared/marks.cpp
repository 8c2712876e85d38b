#include "core/chief/shared/marks.h"

#include <algorithm>

namespace gatherd::core {

void CallSet::add(Span span) {
  const auto first = std::ranges::lower_bound(spans_, span.begin, {}, &Span::end);
  const auto end = std::ranges::upper_bound(first, spans_.end(), span.end, {}, &Span::begin);
  if (first == end) {
    spans_.insert(first, span);
    return;
  }
  *first = {std::min(span.begin, first->begin), std::max(span.end, (end - 1)->end)};
  spans_.erase(first + 1, end);
}

bool CallSet::contains(std::uint64_t position) const {
  const auto span = std::ranges::upper_bound(spans_, position, {}, &Span::end);
  return span != spans_.end() && span->begin <= position;
}

void Marks::update(const Marks& newer) {
  for (const auto& [name, set] : newer.calls) calls[name] = set;
  for (const auto& [name, set] : newer.steps) steps[name] = set;
  for (const auto& [name, round] : newer.rounds) rounds[name] = round;
  for (const auto& [name, text] : newer.saved) saved[name] = text;
}

}  // namespace gatherd::core
