#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <vector>

#include "proto/partial.h"

/// The distribution behind `quantiles` and `histogram`. What is constexpr also runs in the kernels.
namespace gatherd::core {

using proto::Sketch;

inline constexpr std::size_t bin_count = 65536;

/// Rounds to bfloat16, ties to even. What would round to infinity gets the outermost bin.
constexpr std::uint16_t bin_of(float x) {
  const auto bits = std::bit_cast<std::uint32_t>(x);
  const std::uint32_t magnitude = bits & 0x7FFFFFFFU;
  const std::uint32_t rounded = (magnitude + 0x7FFFU + ((magnitude >> 16U) & 1U)) >> 16U;
  const std::uint32_t finite = rounded < 0x7F7FU ? rounded : 0x7F7FU;
  return static_cast<std::uint16_t>(bits == magnitude ? Sketch::bin_of_zero + finite
                                                      : Sketch::bin_of_zero - finite);
}

constexpr std::uint16_t bin_of(double x) {
  constexpr double largest = 0x1.FEp127;
  const double below = x < largest ? x : largest;
  return bin_of(static_cast<float>(below > -largest ? below : -largest));
}

void fold(Sketch& into, const Sketch& next);

/// The element at `q`, as NumPy's "inverted_cdf", where each one was counted `replicas` times.
/// Empty if it lies beyond the range of bfloat16. The sketch must have entries.
std::optional<double> quantile_of(const Sketch& sketch, double q, std::uint32_t replicas);

/// Bin i counts the elements from edge i up to the next; the last bin includes its end.
struct Histogram {
  std::vector<double> edges;
  std::vector<std::uint64_t> counts;
};

/// About equal bins, whose edges lie where the rounding changes, so that every count is exact.
/// The sketch must have entries.
Histogram histogram_of(const Sketch& sketch);

}  // namespace gatherd::core
