#pragma once

#include <cstddef>
#include <cstdint>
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

void widen(const Run& run, double* out);

/// `sum`, `min` or `max` of integers or bools, of those whose `mask` is not 0 if there is one.
Cell exact(Reducer reducer, const Run& run, const double* mask);

// These take dense runs of floats.

Cell total(const Run& run, bool of_squares);
/// Empty if an element is not finite, or so large that the sums overflow.
std::optional<Moments> moments(const Run& run);
Cell weighted_total(const double* values, const double* weights, std::size_t length);

}  // namespace gatherd::tensor::simd
