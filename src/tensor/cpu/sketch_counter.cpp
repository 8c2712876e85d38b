#include "tensor/cpu/sketch_counter.h"

#include <algorithm>

#include "core/reduce/sketch.h"

namespace gatherd::tensor {
namespace {

/// All zero, so that a thread clears a whole table only once.
thread_local std::unique_ptr<std::uint64_t[]> spare_table;

}  // namespace

void SketchCounter::add(const simd::Run& run) {
  constexpr std::size_t piece = 512;
  std::array<std::uint16_t, piece> bins;
  for (std::size_t done = 0; done < run.length; done += piece) {
    const simd::Run part{run.first + (done * size_of(run.dtype)), run.dtype,
                         std::min(piece, run.length - done), run.stride};
    const simd::Range range = simd::bins(part, bins.data());
    range_ = {std::min(range_.low, range.low), std::max(range_.high, range.high)};
    count({bins.data(), part.length});
  }
}

void SketchCounter::count(std::span<const std::uint16_t> bins) {
  constexpr std::size_t most_sorted = 512;
  if (!table_) {
    if (first_bins_.size() + bins.size() <= most_sorted) {
      first_bins_.insert(first_bins_.end(), bins.begin(), bins.end());
      return;
    }
    table_ =
        spare_table ? std::move(spare_table) : std::make_unique<std::uint64_t[]>(core::bin_count);
    count(std::exchange(first_bins_, {}));
  }
  std::uint64_t* table = table_.get();
#pragma GCC unroll 8
  for (const std::uint16_t bin : bins) ++table[bin];
}

proto::Sketch SketchCounter::finish() {
  proto::Sketch sketch;
  const bool has_finite = range_.low <= range_.high;
  if (has_finite) sketch = {.min = range_.low, .max = range_.high};
  if (table_) {
    sketch.nonfinite = std::exchange(table_[simd::nonfinite_bin], 0);
    const unsigned last = has_finite ? core::bin_of(range_.high) : 0;
    for (unsigned bin = core::bin_of(range_.low); bin <= last; ++bin) {
      if (table_[bin] != 0)
        sketch.entries.push_back({static_cast<std::uint16_t>(bin), std::exchange(table_[bin], 0)});
    }
    spare_table = std::move(table_);
  }
  std::ranges::sort(first_bins_);
  for (const std::uint16_t bin : first_bins_) {
    if (bin == simd::nonfinite_bin) {
      ++sketch.nonfinite;
    } else if (sketch.entries.empty() || sketch.entries.back().bin != bin) {
      sketch.entries.push_back({bin, 1});
    } else {
      ++sketch.entries.back().count;
    }
  }
  return sketch;
}

}  // namespace gatherd::tensor
