#pragma once

#include <cstdint>

#include "core/reduce/squares.h"

/// How two running states become one. All of it also runs in the CUDA kernels, hence constexpr.
namespace gatherd::core {

using proto::Cell;
using proto::Domain;
using proto::Fold;
using proto::Int128;
using proto::Moments;
using proto::Reducer;

/// Far beyond int64, and far enough from int128's own limit that one more addition is safe.
inline constexpr Int128 integer_ceiling = Int128{1} << 125;

constexpr bool is_finite(double x) {
  return x >= -1.7976931348623157e308 && x <= 1.7976931348623157e308;
}

constexpr bool is_nan(double x) { return !(x <= 0) && !(x > 0); }

constexpr bool is_valid_weight(double weight) { return weight >= 0 && is_finite(weight); }

constexpr Int128 saturated(Int128 x) {
  if (x > integer_ceiling) return integer_ceiling;
  return x < -integer_ceiling ? -integer_ceiling : x;
}

/// `Real` is `double`, or a vector of them.
template <class Real>
struct RoundedSum {
  Real sum;
  /// Exactly what rounding took, or not finite after an overflow.
  Real error;
};

/// Knuth's branch-free form.
template <class Real>
constexpr RoundedSum<Real> two_sum(Real a, Real b) {
  const Real sum = a + b;
  const Real from_b = sum - a;
  return {sum, (a - (sum - from_b)) + (b - from_b)};
}

/// Adds `x` and keeps the rounding error. This is Neumaier's sum.
constexpr void add_compensated(double& sum, double& residue, double x) {
  const RoundedSum<double> next = two_sum(sum, x);
  if (is_finite(next.error)) residue += next.error;
  sum = next.sum;
}

/// Unlike a plain comparison, these keep a NaN from either side.
constexpr double lesser(double a, double b) { return b < a || is_nan(b) ? b : a; }
constexpr double greater(double a, double b) { return b > a || is_nan(b) ? b : a; }

constexpr Squares squares_in(const Cell& cell) {
  return is_finite(cell.value) ? cell.value + cell.residue : cell.value;
}

constexpr void fold(Cell& into, const Cell& next, Fold how, Domain domain) {
  if (next.weight == 0) return;
  if (into.weight == 0) {
    into = next;
    return;
  }
  into.weight += next.weight;
  if (domain != Domain::real) {
    if (how == Fold::total) {
      into.integer = saturated(saturated(into.integer) + saturated(next.integer));
    } else if ((next.integer < into.integer) == (how == Fold::least)) {
      into.integer = next.integer;
    }
  } else if (how == Fold::least) {
    into.value = lesser(into.value, next.value);
  } else if (how == Fold::greatest) {
    into.value = greater(into.value, next.value);
  } else if (how == Fold::squares &&
             (into.value < 0 || next.value < 0 || !is_finite(into.value + next.value))) {
    into.value = sum_of(squares_in(into), squares_in(next));
    into.residue = 0;
  } else {
    add_compensated(into.value, into.residue, next.value);
    into.residue += next.residue;
  }
}

/// The pairwise update of Chan, Golub and LeVeque, which stays accurate far from zero.
constexpr void fold(Moments& into, const Moments& next) {
  const std::uint64_t nonfinite = into.nonfinite + next.nonfinite;
  const auto kinds = static_cast<std::uint8_t>(into.nonfinite_kinds | next.nonfinite_kinds);
  if (into.count == 0) {
    into = next;
  } else if (next.count > 0) {
    const auto before = static_cast<double>(into.count);
    const double share =
        static_cast<double>(next.count) / (before + static_cast<double>(next.count));
    const double shift = next.mean - into.mean;
    into.count += next.count;
    into.mean += shift * share;
    into.squared_deviations = sum_of(
        into.squared_deviations, sum_of(next.squared_deviations, square_of(shift, before * share)));
    into.min = lesser(into.min, next.min);
    into.max = greater(into.max, next.max);
  }
  into.nonfinite = nonfinite;
  into.nonfinite_kinds = kinds;
}

template <class Real>
constexpr std::uint8_t kind_of_nonfinite(Real x) {
  if (x > 0) return Moments::has_infinity;
  return x < 0 ? Moments::has_negative_infinity : Moments::has_nan;
}

constexpr Moments moments_of(double x) {
  if (!is_finite(x)) return {.nonfinite = 1, .nonfinite_kinds = kind_of_nonfinite(x)};
  return {.count = 1, .mean = x, .min = x, .max = x};
}

/// The domain in which `reducer` keeps elements of `dtype`'s kind.
constexpr Domain domain_for(Reducer reducer, Domain of_elements) {
  const proto::ReducerSpec& spec = spec_of(reducer);
  if (!spec.exact || of_elements == Domain::real) return Domain::real;
  return spec.fold == Fold::total ? Domain::integer : of_elements;
}

}  // namespace gatherd::core
