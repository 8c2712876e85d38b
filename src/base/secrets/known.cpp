#include "base/secrets/known.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <memory>
#include <set>

namespace gatherd::secrets {
namespace {

constinit std::atomic<const KnownValues*> newest_values = nullptr;

std::size_t hash_of_start(const char* text) {
  std::uint64_t start = 0;
  std::memcpy(&start, text, sizeof(start));
  return (start * 0x9E3779B97F4A7C15U) >> 50U;
}

std::size_t common_start(std::string_view a, std::string_view b) {
  return static_cast<std::size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
}

std::string_view compared_part(std::string_view text) {
  return text.substr(0, KnownValues::compared_bytes);
}

}  // namespace

const KnownValues& KnownValues::current() {
  static const KnownValues* const no_values = new KnownValues;
  const KnownValues* newest = newest_values.load();
  return newest != nullptr ? *newest : *no_values;
}

void KnownValues::remember(const std::vector<std::string_view>& values, std::size_t most) {
  for (const KnownValues* earlier = newest_values.load();;) {
    auto next = std::make_unique<KnownValues>();
    if (earlier != nullptr) next->values_ = earlier->values_;
    std::set<std::string_view> fresh;
    for (const std::string_view value : values) {
      if (next->values_.size() + fresh.size() >= most) break;
      if (value.size() >= shortest && !std::ranges::binary_search(next->values_, value))
        fresh.insert(value);
    }
    if (fresh.empty()) return;
    next->earlier_ = earlier;
    next->own_values_ = {fresh.begin(), fresh.end()};
    next->values_.insert(next->values_.end(), next->own_values_.begin(), next->own_values_.end());
    std::ranges::sort(next->values_);
    for (const std::string_view value : next->values_)
      next->starts_.set(hash_of_start(value.data()));
    if (!newest_values.compare_exchange_strong(earlier, next.get())) continue;
    [[maybe_unused]] const KnownValues* kept_for_good = next.release();
    return;
  }
}

std::size_t KnownValues::longest_at_start_of(std::string_view text) const {
  // A value that the text starts with sorts before it, and is a start of all that lie between.
  for (std::string_view start = compared_part(text); start.size() >= shortest;) {
    auto after = std::ranges::upper_bound(values_, start, {}, compared_part);
    if (after == values_.begin()) return 0;
    const std::string_view nearest = compared_part(after[-1]);
    if (!start.starts_with(nearest)) {
      start = start.substr(0, common_start(start, nearest));
      continue;
    }
    if (nearest.size() < compared_bytes) return nearest.size();
    // Of the values that start alike, one of the text's two neighbours has most in common with it.
    after = std::ranges::upper_bound(values_, text);
    return std::max(after == values_.end() ? 0 : common_start(text, *after),
                    after == values_.begin() ? 0 : common_start(text, after[-1]));
  }
  return 0;
}

void KnownValues::find_in(std::string_view text, Spans& found) const {
  for (std::size_t at = 0; !values_.empty() && at + shortest <= text.size();) {
    const std::size_t size =
        starts_[hash_of_start(text.data() + at)] ? longest_at_start_of(text.substr(at)) : 0;
    if (size > 0) found.push_back({at, at + size});
    at += std::max<std::size_t>(size, 1);
  }
}

}  // namespace gatherd::secrets
