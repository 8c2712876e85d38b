#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>

#include "tensor/reduction.h"

/// The inner loops, in the best instruction set that the processor has.
namespace gatherd::tensor::simd {

/// Runs are folded with compensation, so short ones bound the rounding error.
inline constexpr std::int64_t longest_run = 16384;

/// From 1 to `longest_run` elements, `stride` bytes apart. Needs no alignment.
struct Run {
  const char* first;
  DType dtype;
  std::size_t length;
  std::int64_t stride;
};

/// Of the finite elements.
struct Range {
  double low = std::numeric_limits<double>::infinity();
  double high = -std::numeric_limits<double>::infinity();
};

inline constexpr std::uint16_t nonfinite_bin = 0;

/// The arithmetic keeps the processor too busy to run far enough ahead by itself.
[[gnu::always_inline]] inline void prefetch_ahead(const char* address) {
  constexpr std::uintptr_t distance = 4096;
  const std::uintptr_t ahead = reinterpret_cast<std::uintptr_t>(address) + distance;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may lie beyond the array.
  __builtin_prefetch(reinterpret_cast<const char*>(ahead));
}

/// `position` is that of the first element.
Checksum checksum(const Run& run, std::uint32_t position);

void widen(const Run& run, double* out);

/// `sum`, `min` or `max` of integers or bools, of those whose `mask` is not 0 if there is one.
Cell exact(Fold how, const Run& run, const double* mask);

// These take dense runs of floats of 16 bits or more.

/// Writes each element's bin of the sketch.
Range bins(const Run& run, std::uint16_t* out);
Cell total(const Run& run, bool of_squares);
/// `position` is that of the first element.
PrintedSquares printed_squares(const Run& run, std::uint32_t position);
/// Empty if an element is not finite, or if the squares are too large or small for float64.
std::optional<Moments> moments(const Run& run);
Cell weighted_total(const double* values, const double* weights, std::size_t length);

}  // namespace gatherd::tensor::simd
