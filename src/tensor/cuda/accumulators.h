#pragma once

#include <cmath>
#include <limits>

#include "tensor/cuda/intrinsics.h"

/// What one thread keeps while it reads elements. `X` is an element after `widen`.
namespace gatherd::tensor::gpu {

template <class X>
GATHERD_KERNEL_CODE bool is_finite_element(X x) {
  if constexpr (std::is_floating_point_v<X>) {
    return std::fabs(x) <= std::numeric_limits<X>::max();
  } else {
    return true;
  }
}

/// A sum of squares of float64 numbers, which are first multiplied by a power of two that keeps it
/// in range. That changes no digit.
struct WideSquares {
  double sum = 0;
  double factor = 0x1p600;

  GATHERD_KERNEL_CODE void add(double x) {
    while (std::fabs(x * factor) > 0x1p400 && factor > 0x1p-600) {
      factor *= 0x1p-600;
      sum = sum * 0x1p-600 * 0x1p-600;
    }
    sum = std::fma(x * factor, x * factor, sum);
  }

  /// Of a sum that has the same factor as `sum`.
  [[nodiscard]] GATHERD_KERNEL_CODE core::Squares squares_of(double scaled) const {
    const double plain = scaled / factor / factor;
    return core::is_in_range(plain) ? plain : core::square_of(std::sqrt(scaled) / factor);
  }

  [[nodiscard]] GATHERD_KERNEL_CODE Cell result(std::uint64_t count) const {
    return {.weight = static_cast<double>(count), .value = squares_of(sum)};
  }
};

template <class X, bool of_squares>
struct RealTotal {
  double sum = 0;
  double residue = 0;

  GATHERD_KERNEL_CODE void add(X element) {
    const auto x = static_cast<double>(element);
    if constexpr (of_squares) {
      sum = std::fma(x, x, sum);
    } else if constexpr (sizeof(X) == sizeof(double)) {
      core::add_compensated(sum, residue, x);
    } else {
      sum += x;
    }
  }

  [[nodiscard]] GATHERD_KERNEL_CODE Cell result(std::uint64_t count) const {
    return {.weight = static_cast<double>(count), .value = sum, .residue = residue};
  }
};

/// The square of a float32 always fits in float64.
template <class X>
using SquaresOf = std::conditional_t<std::is_same_v<X, double>, WideSquares, RealTotal<X, true>>;

template <class X>
struct ExactTotal {
  /// A thread reads far fewer than 2^31 elements, so narrow ones cannot overflow 64 bits.
  std::conditional_t<sizeof(X) == 8, core::Int128, std::int64_t> sum = 0;

  GATHERD_KERNEL_CODE void add(X element) { sum += +element; }

  [[nodiscard]] GATHERD_KERNEL_CODE Cell result(std::uint64_t count) const {
    return {.weight = static_cast<double>(count), .integer = sum};
  }
};

template <class X>
GATHERD_KERNEL_CODE X highest() {
  using Limits = std::numeric_limits<X>;
  return Limits::has_infinity ? Limits::infinity() : Limits::max();
}

template <class X>
GATHERD_KERNEL_CODE X lowest() {
  using Limits = std::numeric_limits<X>;
  return Limits::has_infinity ? static_cast<X>(-Limits::infinity()) : Limits::min();
}

template <class X>
struct Extremes {
  bool wants_min;
  bool saw_nan = false;
  X low = highest<X>();
  X high = lowest<X>();

  GATHERD_KERNEL_CODE void add(X x) {
    if constexpr (std::is_floating_point_v<X>) saw_nan |= std::isnan(x);
    low = x < low ? x : low;
    high = x > high ? x : high;
  }

  [[nodiscard]] GATHERD_KERNEL_CODE Cell result(std::uint64_t count) const {
    const X extreme = wants_min ? low : high;
    Cell cell{.weight = static_cast<double>(count)};
    if constexpr (std::is_floating_point_v<X>) {
      cell.value = saw_nan ? std::numeric_limits<double>::quiet_NaN() : extreme;
    } else {
      cell.integer = +extreme;
    }
    return cell;
  }
};

/// Sums distances from the first finite element, so that a large mean does not swamp the spread.
template <class X>
struct Spread {
  X pivot = 0;
  double sum = 0;
  SquaresOf<X> squares;
  X low = highest<X>();
  X high = lowest<X>();
  std::uint32_t nonfinite = 0;
  std::uint32_t nonfinite_kinds = 0;
  bool has_pivot = false;

  /// `x` must be added too, now or later.
  GATHERD_KERNEL_CODE void offer_pivot(X x) {
    if (has_pivot || !is_finite_element(x)) return;
    pivot = x;
    has_pivot = true;
  }

  GATHERD_KERNEL_CODE void add(X x) {
    if (!is_finite_element(x)) {
      ++nonfinite;
      nonfinite_kinds |= core::kind_of_nonfinite(x);
      return;
    }
    offer_pivot(x);
    const double distance = static_cast<double>(x) - static_cast<double>(pivot);
    sum += distance;
    if constexpr (std::is_same_v<X, double>) {
      squares.add(distance);
    } else {
      squares.sum = std::fma(distance, distance, squares.sum);
    }
    low = x < low ? x : low;
    high = x > high ? x : high;
  }

  [[nodiscard]] GATHERD_KERNEL_CODE Moments result(std::uint64_t count) const {
    const auto kinds = static_cast<std::uint8_t>(nonfinite_kinds);
    if (!has_pivot) return {.nonfinite = nonfinite, .nonfinite_kinds = kinds};
    const double shift = sum / static_cast<double>(count - nonfinite);
    double factor = 1;
    if constexpr (std::is_same_v<X, double>) factor = squares.factor;
    double deviations = squares.sum;
    if (core::is_finite(deviations)) deviations -= (sum * factor) * (shift * factor);
    deviations = deviations < 0 ? 0 : deviations;
    if constexpr (std::is_same_v<X, double>) deviations = squares.squares_of(deviations);
    return {.count = count - nonfinite,
            .nonfinite = nonfinite,
            .mean = static_cast<double>(pivot) + shift,
            .squared_deviations = deviations,
            .min = static_cast<double>(low),
            .max = static_cast<double>(high),
            .nonfinite_kinds = kinds};
  }
};

/// A bad weight leaves NaN as the total weight, which the host turns into an error.
GATHERD_KERNEL_CODE void add_weighted(Cell& cell, Fold how, double x, double weight) {
  if (how == Fold::least || how == Fold::greatest) {
    return core::fold(cell, {.weight = 1, .value = x}, how, Domain::real);
  }
  if (weight == 0) return;
  cell.weight += core::is_valid_weight(weight) ? weight : std::numeric_limits<double>::quiet_NaN();
  const double product = x * weight;
  core::add_compensated(cell.value, cell.residue, product);
  if (core::is_finite(product)) cell.residue += std::fma(x, weight, -product);
}

}  // namespace gatherd::tensor::gpu
