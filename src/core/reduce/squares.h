#pragma once

#include <cmath>

#include "proto/partial.h"

/// Arithmetic on `Squares`, so that a norm or a deviation is right wherever float64 can hold it.
/// All of it also runs in the CUDA kernels, hence constexpr.
namespace gatherd::core {

using proto::Squares;

/// Whether a sum of squares has all its digits, and room to grow.
constexpr bool is_in_range(double sum) { return sum >= 0x1p-900 && sum <= 0x1p1000; }

constexpr double root_of(Squares squares) { return squares < 0 ? -squares : std::sqrt(squares); }

/// `x` squared, `times` over.
constexpr Squares square_of(double x, double times = 1) {
  const double square = x * x * times;
  const double root = x < 0 ? -x : x;
  const bool needs_root = !is_in_range(square) && root > 0 && root < HUGE_VAL;
  return needs_root ? -root * std::sqrt(times) : square;
}

constexpr Squares scaled(Squares squares, double times) {
  const double product = squares * times;
  return is_in_range(product) ? product : square_of(root_of(squares), times);
}

constexpr Squares divided(Squares squares, double divisor) {
  return squares < 0 ? squares / std::sqrt(divisor) : squares / divisor;
}

constexpr Squares sum_of(Squares a, Squares b) {
  if (!(a < 0) && !(b < 0) && !(a + b > 0x1p1000)) return a + b;
  const double first = root_of(a);
  const double second = root_of(b);
  const bool are_finite = first < HUGE_VAL && second < HUGE_VAL;
  if (!are_finite) return first + second;
  const double larger = first > second ? first : second;
  const double ratio = (first > second ? second : first) / larger;
  return square_of(larger, 1 + (ratio * ratio));
}

}  // namespace gatherd::core
