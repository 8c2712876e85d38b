#include "base/secrets/known.h"

#include <algorithm>
#include <atomic>
#include <bit>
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
  constexpr std::size_t stride = 8;
  const std::size_t most = std::min(a.size(), b.size());
  std::size_t size = 0;
  while (size + stride <= most && std::memcmp(&a[size], &b[size], stride) == 0) size += stride;
  while (size < most && a[size] == b[size]) ++size;
  return size;
}

/// Those of the `sizes` that are at most `most`.
std::uint32_t sizes_up_to(std::uint32_t sizes, std::size_t most) {
  return most + 1 >= KnownValues::enough_of_one ? sizes : sizes & ((2U << most) - 1);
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
    next->index();
    if (!newest_values.compare_exchange_strong(earlier, next.get())) continue;
    [[maybe_unused]] const KnownValues* kept_for_good = next.release();
    return;
  }
}

void KnownValues::index() {
  std::ranges::sort(values_);
  std::string_view before;
  std::uint32_t sizes = 0;
  for (const std::string_view value : values_) {
    starts_.set(hash_of_start(value.data()));
    sizes = sizes_up_to(sizes, common_start(before, value));
    if (value.size() < enough_of_one) sizes |= 1U << value.size();
    sizes_within_.push_back(sizes);
    before = value;
  }
}

std::size_t KnownValues::longest_at_start_of(std::string_view text) const {
  // The text's two neighbours in order have most in common with it. And a value that it starts
  // with is also a start of the neighbour before it.
  const auto after = std::ranges::upper_bound(values_, text);
  const std::size_t with_next = after == values_.end() ? 0 : common_start(text, *after);
  const std::size_t with_last = after == values_.begin() ? 0 : common_start(text, after[-1]);
  if (std::max(with_next, with_last) >= enough_of_one) return std::max(with_next, with_last);
  if (with_last < shortest) return 0;
  const std::uint32_t sizes = sizes_up_to(sizes_within_[after - values_.begin() - 1], with_last);
  return std::bit_width(sizes >> 1U);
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
