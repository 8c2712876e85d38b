#include "core/reduce/sketch.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/reduce/element.h"

namespace gatherd::core {
namespace {

double value_of_bin(int bin) {
  const int from_zero = bin - Sketch::bin_of_zero;
  const double magnitude = widen(BrainHalf{static_cast<std::uint16_t>(std::abs(from_zero))});
  return from_zero < 0 ? -magnitude : magnitude;
}

/// The least number that falls into `bin`, which must not be the lowest.
double start_of_bin(std::uint16_t bin) {
  const auto tie = static_cast<float>(std::midpoint(value_of_bin(bin - 1), value_of_bin(bin)));
  const float first = bin_of(tie) == bin ? tie : std::nextafter(tie, HUGE_VALF);
  // A float64 is first rounded to float32.
  const double earlier_tie = std::midpoint<double>(std::nextafter(first, -HUGE_VALF), first);
  return bin_of(earlier_tie) == bin ? earlier_tie : std::nextafter(earlier_tie, HUGE_VAL);
}

}  // namespace

void fold(Sketch& into, const Sketch& next) {
  into.nonfinite += next.nonfinite;
  if (next.entries.empty()) return;
  into.min = into.entries.empty() ? next.min : std::min(into.min, next.min);
  into.max = into.entries.empty() ? next.max : std::max(into.max, next.max);
  std::vector<Sketch::Entry> merged;
  merged.reserve(into.entries.size() + next.entries.size());
  auto ours = into.entries.begin();
  for (Sketch::Entry entry : next.entries) {
    for (; ours != into.entries.end() && ours->bin < entry.bin; ++ours) merged.push_back(*ours);
    if (ours != into.entries.end() && ours->bin == entry.bin) {
      // A count that wrapped to 0 could not be decoded again.
      entry.count += std::min((ours++)->count, UINT64_MAX - entry.count);
    }
    merged.push_back(entry);
  }
  merged.insert(merged.end(), ours, into.entries.end());
  into.entries = std::move(merged);
}

std::optional<double> quantile_of(const Sketch& sketch, double q, std::uint32_t replicas) {
  std::uint64_t total = 0;
  for (const Sketch::Entry& entry : sketch.entries) total += entry.count;
  const double count = static_cast<double>(total) / replicas;
  const double position = std::ceil(count * q);
  if (position >= count && q > 0) return sketch.max;
  if (position <= 1 || sketch.min == sketch.max) return sketch.min;
  if (std::max(-sketch.min, sketch.max) < std::numeric_limits<float>::min()) return std::nullopt;
  auto entry = sketch.entries.begin();
  for (std::uint64_t seen = entry->count;
       static_cast<double>(seen) < position * replicas && entry + 1 != sketch.entries.end();) {
    seen += (++entry)->count;
  }
  constexpr double beyond_float32 = 0x1p128;
  if (sketch.min != sketch.max &&
      ((entry->bin == Sketch::highest_bin && sketch.max > beyond_float32) ||
       (entry->bin == Sketch::lowest_bin && sketch.min < -beyond_float32))) {
    return std::nullopt;
  }
  return std::clamp(value_of_bin(entry->bin), sketch.min, sketch.max);
}

Histogram histogram_of(const Sketch& sketch) {
  constexpr int most_bins = 64;
  Histogram histogram{.edges = {sketch.min}, .counts = {0}};
  auto entry = sketch.entries.begin();
  const auto count_below = [&](int bin) {
    for (; entry != sketch.entries.end() && entry->bin < bin; ++entry) {
      histogram.counts.back() += entry->count;
    }
  };
  for (int i = 1; i < most_bins; ++i) {
    const std::uint16_t bin = bin_of(std::lerp(sketch.min, sketch.max, double{1} * i / most_bins));
    if (bin == Sketch::lowest_bin) continue;
    const double edge = start_of_bin(bin);
    if (edge <= histogram.edges.back() || edge >= sketch.max) continue;
    count_below(bin);
    histogram.edges.push_back(edge);
    histogram.counts.push_back(0);
  }
  count_below(bin_count);
  histogram.edges.push_back(sketch.max);
  return histogram;
}

}  // namespace gatherd::core
