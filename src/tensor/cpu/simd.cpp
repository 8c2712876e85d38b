#include "tensor/cpu/simd.h"

#include <algorithm>
#include <limits>

#include "core/reduce/element.h"

// Highway compiles the rest of this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tensor/cpu/simd.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace gatherd::tensor::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Doubles = hn::CappedTag<double, 8>;
using Vector = hn::Vec<Doubles>;
constexpr std::size_t most_lanes = 8;

template <class T>
HWY_INLINE double element(const char* first, std::size_t index) {
  return static_cast<double>(core::widen(core::load<T>(first + (index * sizeof(T)))));
}

template <class Tag>
HWY_INLINE hn::Vec<Tag> load_lanes(Tag tag, const char* address) {
  return hn::LoadU(tag, reinterpret_cast<const hn::TFromD<Tag>*>(address));
}

/// Highway's own conversion of float16 loses infinity and NaN where it is emulated.
template <class Words>
HWY_INLINE auto half_to_float(Words words, hn::Vec<Words> half) {
  const hn::Rebind<float, Words> floats;
  const auto magnitude = hn::And(half, hn::Set(words, 0x7FFF));
  const auto rebiased = hn::Add(hn::ShiftLeft<13>(magnitude), hn::Set(words, (127 - 15) << 23));
  const auto special = hn::Or(rebiased, hn::Set(words, 0x7F800000));
  const auto subnormal =
      hn::BitCast(words, hn::Mul(hn::ConvertTo(floats, magnitude), hn::Set(floats, 0x1p-24F)));
  const auto normal = hn::IfThenElse(hn::Lt(magnitude, hn::Set(words, 0x7C00)), rebiased, special);
  const auto bits = hn::IfThenElse(hn::Lt(magnitude, hn::Set(words, 0x0400)), subnormal, normal);
  return hn::BitCast(floats, hn::Or(bits, hn::ShiftLeft<16>(hn::Xor(half, magnitude))));
}

template <class T>
HWY_INLINE Vector load_wide(const char* first, std::size_t index) {
  const Doubles doubles;
  const hn::Rebind<float, Doubles> floats;
  const char* address = first + (index * sizeof(T));
  if constexpr (std::is_same_v<T, double>) {
    return load_lanes(doubles, address);
  } else if constexpr (std::is_same_v<T, float>) {
    return hn::PromoteTo(doubles, load_lanes(floats, address));
  } else {
    const hn::Rebind<std::int32_t, Doubles> words;
    const auto bits =
        hn::PromoteTo(words, load_lanes(hn::Rebind<std::uint16_t, Doubles>(), address));
    if constexpr (std::is_same_v<T, core::Half>) {
      return hn::PromoteTo(doubles, half_to_float(words, bits));
    } else {
      return hn::PromoteTo(doubles, hn::BitCast(floats, hn::ShiftLeft<16>(bits)));
    }
  }
}

HWY_INLINE void add_compensated(Vector& sum, Vector& residue, Vector x) {
  const Vector total = hn::Add(sum, x);
  const Vector from_x = hn::Sub(total, sum);
  residue = hn::Add(residue, hn::Add(hn::Sub(sum, hn::Sub(total, from_x)), hn::Sub(x, from_x)));
  sum = total;
}

HWY_INLINE void add_lanes(Cell& cell, Vector lanes, bool are_residues) {
  std::array<double, most_lanes> stored{};
  hn::StoreU(lanes, Doubles(), stored.data());
  for (const double lane : stored) {
    if (!are_residues) {
      core::add_compensated(cell.value, cell.residue, lane);
    } else if (core::is_finite(lane)) {
      cell.residue += lane;
    }
  }
}

struct Ignore {
  HWY_INLINE void operator()(const char* /*address*/) const {}
};

/// `also` is called with the address of each two vectors' worth of elements.
template <class T, bool of_squares, class Also = Ignore>
HWY_INLINE Cell total_of(const char* first, std::size_t length, Also&& also = {}) {
  const Doubles doubles;
  const std::size_t lanes = hn::Lanes(doubles);
  Vector even = hn::Zero(doubles);
  Vector odd = even;
  Vector even_residue = even;
  Vector odd_residue = even;
  std::size_t i = 0;
  for (; i + (2 * lanes) <= length; i += 2 * lanes) {
    prefetch_ahead(first + (i * sizeof(T)));
    const Vector a = load_wide<T>(first, i);
    const Vector b = load_wide<T>(first, i + lanes);
    also(first + (i * sizeof(T)));
    if constexpr (of_squares) {
      even = hn::MulAdd(a, a, even);
      odd = hn::MulAdd(b, b, odd);
    } else if constexpr (std::is_same_v<T, double>) {
      add_compensated(even, even_residue, a);
      add_compensated(odd, odd_residue, b);
    } else {
      even = hn::Add(even, a);
      odd = hn::Add(odd, b);
    }
  }
  Cell cell{.weight = static_cast<double>(length)};
  add_lanes(cell, even, false);
  add_lanes(cell, odd, false);
  add_lanes(cell, hn::Add(even_residue, odd_residue), true);
  for (; i < length; ++i) {
    const double x = element<T>(first, i);
    core::add_compensated(cell.value, cell.residue, of_squares ? x * x : x);
  }
  return cell;
}

#if HWY_TARGET == HWY_SCALAR
template <class T>
struct VectorPrinter : Ignore {
  explicit VectorPrinter(std::uint32_t /*position*/) {}
  [[nodiscard]] Fingerprint print() const { return {}; }

  std::size_t taken = 0;
};
#else
/// `core::add_to_fingerprint` for consecutive vectors.
template <class T>
struct VectorPrinter {
  using Words = hn::Repartition<std::uint32_t, Doubles>;
  using Pairs = hn::Repartition<std::uint64_t, Doubles>;

  explicit VectorPrinter(std::uint32_t position)
      : places(hn::Mul(hn::Add(hn::Iota(Words(), 0), hn::Set(Words(), position + 1)),
                       hn::Set(Words(), core::position_factor))),
        ones(hn::Zero(Words())),
        common(hn::Set(Words(), UINT32_MAX)),
        sums(hn::Zero(Pairs())) {}

  static HWY_INLINE hn::Vec<Words> words_at(const char* address) {
    const Words words;
    if constexpr (sizeof(T) == 2) {
      return hn::PromoteTo(words, load_lanes(hn::Rebind<std::uint16_t, Words>(), address));
    } else if constexpr (sizeof(T) == 4) {
      return load_lanes(words, address);
    } else {
      const auto low = load_lanes(words, address);
      const auto high = load_lanes(words, address + (4 * hn::Lanes(words)));
      return hn::Xor(hn::ConcatEven(words, high, low),
                     hn::Mul(hn::ConcatOdd(words, high, low), hn::Set(words, core::word_factor)));
    }
  }

  static HWY_INLINE hn::Vec<Words> odd_lanes(hn::Vec<Words> lanes) {
    return hn::BitCast(Words(), hn::ShiftRight<32>(hn::BitCast(Pairs(), lanes)));
  }

  HWY_INLINE void operator()(const char* address) {
    const Words words;
    const auto step = static_cast<std::uint32_t>(hn::Lanes(words));
    const auto bits = words_at(address);
    const auto mixed = hn::Xor(places, hn::ShiftRight<core::scramble_shift>(places));
    const auto multipliers = hn::Or(hn::Mul(mixed, mixed), hn::Set(words, 1));
    sums = hn::Add(sums, hn::Add(hn::MulEven(bits, multipliers),
                                 hn::MulEven(odd_lanes(bits), odd_lanes(multipliers))));
    ones = hn::Or(ones, bits);
    common = hn::And(common, bits);
    places = hn::Add(places, hn::Set(words, step * core::position_factor));
    taken += step;
  }

  [[nodiscard]] Fingerprint print() const {
    std::array<std::uint64_t, most_lanes> pairs{};
    std::array<std::uint32_t, 2 * most_lanes> set{};
    std::array<std::uint32_t, 2 * most_lanes> clear{};
    hn::StoreU(sums, Pairs(), pairs.data());
    hn::StoreU(ones, Words(), set.data());
    hn::StoreU(hn::Not(common), Words(), clear.data());
    Fingerprint print;
    for (std::size_t i = 0; i < set.size(); ++i)
      core::fold(print, {i < pairs.size() ? pairs[i] : 0, set[i], clear[i]});
    return print;
  }

  hn::Vec<Words> places;
  hn::Vec<Words> ones;
  hn::Vec<Words> common;
  hn::Vec<Pairs> sums;
  std::size_t taken = 0;
};
#endif

/// Sums distances from the first element, so that a large mean does not swamp a small spread.
template <class T>
std::optional<Moments> moments_of(const char* first, std::size_t length) {
  const Doubles doubles;
  const std::size_t lanes = hn::Lanes(doubles);
  const double pivot = element<T>(first, 0);
  const Vector pivots = hn::Set(doubles, pivot);
  // float32 is compared as it is, twice as many at a time: the loop is bound by arithmetic.
  constexpr bool compares_floats = std::is_same_v<T, float> && HWY_TARGET != HWY_SCALAR;
  const std::conditional_t<compares_floats, hn::CappedTag<float, 2 * most_lanes>, Doubles> compared;
  auto lows = hn::Set(compared, static_cast<hn::TFromD<decltype(compared)>>(pivot));
  auto highs = lows;
  Vector sums = hn::Zero(doubles);
  Vector even_squares = sums;
  Vector odd_squares = sums;
  std::size_t i = 0;
  for (; i + (2 * lanes) <= length; i += 2 * lanes) {
    prefetch_ahead(first + (i * sizeof(T)));
    const Vector a = load_wide<T>(first, i);
    const Vector b = load_wide<T>(first, i + lanes);
    if constexpr (compares_floats) {
      const auto both = load_lanes(compared, first + (i * sizeof(T)));
      lows = hn::Min(lows, both);
      highs = hn::Max(highs, both);
    } else {
      lows = hn::Min(lows, hn::Min(a, b));
      highs = hn::Max(highs, hn::Max(a, b));
    }
    const Vector from_a = hn::Sub(a, pivots);
    const Vector from_b = hn::Sub(b, pivots);
    sums = hn::Add(sums, hn::Add(from_a, from_b));
    even_squares = hn::MulAdd(from_a, from_a, even_squares);
    odd_squares = hn::MulAdd(from_b, from_b, odd_squares);
  }
  double sum = hn::GetLane(hn::SumOfLanes(doubles, sums));
  double squares = hn::GetLane(hn::SumOfLanes(doubles, hn::Add(even_squares, odd_squares)));
  Moments moments{.count = length,
                  .min = hn::GetLane(hn::MinOfLanes(compared, lows)),
                  .max = hn::GetLane(hn::MaxOfLanes(compared, highs))};
  for (; i < length; ++i) {
    const double x = element<T>(first, i);
    sum += x - pivot;
    squares += (x - pivot) * (x - pivot);
    moments.min = std::min(moments.min, x);
    moments.max = std::max(moments.max, x);
  }
  if (!core::is_in_range(squares) && (squares != 0 || moments.min != moments.max))
    return std::nullopt;
  const double shift = sum / static_cast<double>(length);
  moments.mean = pivot + shift;
  moments.squared_deviations = std::max(0.0, squares - (sum * shift));
  return moments;
}

// The loops below are left to the compiler, which vectorises them for each instruction set.

template <class T, class Stride>
HWY_INLINE void widen_with(const Run& run, Stride stride, double* out) {
  for (std::size_t i = 0; i < run.length; ++i) {
    out[i] = element<T>(run.first + (static_cast<std::int64_t>(i) * stride), 0);
  }
}

template <class T>
using DenseStride = std::integral_constant<std::int64_t, sizeof(T)>;

template <class T, class Stride, class Selected>
HWY_INLINE Cell exact_with(Fold how, const Run& run, Stride stride, Selected selected) {
  using Wide = decltype(core::widen(T{}));
  const auto at = [&](std::size_t i) {
    return core::widen(core::load<T>(run.first + (static_cast<std::int64_t>(i) * stride)));
  };
  std::size_t count = 0;
  for (std::size_t i = 0; i < run.length; ++i) count += selected(i) ? 1 : 0;
  Cell cell{.weight = static_cast<double>(count)};
  if (how == Fold::total) {
    // The halves of 64-bit elements are added apart, so that neither sum can overflow.
    std::int64_t lower = 0;
    std::int64_t upper = 0;
    for (std::size_t i = 0; i < run.length; ++i) {
      const Wide x = selected(i) ? at(i) : Wide{0};
      if constexpr (sizeof(T) == 8) {
        lower += static_cast<std::uint32_t>(x);
        upper += static_cast<std::int64_t>(x >> 32U);
      } else {
        lower += x;
      }
    }
    cell.integer = (core::Int128{upper} * (core::Int128{1} << 32U)) + lower;
  } else {
    Wide low = std::numeric_limits<Wide>::max();
    Wide high = std::numeric_limits<Wide>::min();
    for (std::size_t i = 0; i < run.length; ++i) {
      const Wide x = at(i);
      low = selected(i) && x < low ? x : low;
      high = selected(i) && x > high ? x : high;
    }
    cell.integer = +(how == Fold::least ? low : high);
  }
  return cell;
}

void widen_run(const Run& run, double* out) {
  core::with_type(run.dtype, [&]<class T>(T) HWY_ATTR {
    if (run.stride == DenseStride<T>::value) {
      widen_with<T>(run, DenseStride<T>(), out);
    } else {
      widen_with<T>(run, run.stride, out);
    }
  });
}

Cell exact_run(Fold how, const Run& run, const double* mask) {
  return core::with_type(run.dtype, [&]<class T>(T) HWY_ATTR -> Cell {
    if constexpr (core::is_exact<T>) {
      if (mask == nullptr && run.stride == DenseStride<T>::value) {
        return exact_with<T>(how, run, DenseStride<T>(), [](std::size_t) { return true; });
      }
      return exact_with<T>(how, run, run.stride,
                           [&](std::size_t i) { return mask == nullptr || mask[i] != 0; });
    }
    return {};
  });
}

Cell total_run(const Run& run, bool of_squares) {
  return with_float_type(run.dtype, [&]<class T>(T) HWY_ATTR {
    return of_squares ? total_of<T, true>(run.first, run.length)
                      : total_of<T, false>(run.first, run.length);
  });
}

PrintedSquares printed_run(const Run& run, std::uint32_t position) {
  return with_float_type(run.dtype, [&]<class T>(T) HWY_ATTR {
    VectorPrinter<T> printer(position);
    const Cell cell = total_of<T, true>(run.first, run.length, printer);
    Fingerprint print = printer.print();
    for (std::size_t i = printer.taken; i < run.length; ++i) {
      core::add_to_fingerprint(print, core::load<T>(run.first + (i * sizeof(T))),
                               position + static_cast<std::uint32_t>(i));
    }
    return PrintedSquares{cell, print};
  });
}

std::optional<Moments> moments_run(const Run& run) {
  return with_float_type(run.dtype,
                         [&]<class T>(T) HWY_ATTR { return moments_of<T>(run.first, run.length); });
}

Cell weighted_run(const double* values, const double* weights, std::size_t length) {
  const Doubles doubles;
  Vector sums = hn::Zero(doubles);
  Vector residues = sums;
  Vector weight_sums = sums;
  std::size_t i = 0;
  for (; i + hn::Lanes(doubles) <= length; i += hn::Lanes(doubles)) {
    const Vector weight = hn::LoadU(doubles, weights + i);
    add_compensated(sums, residues, hn::Mul(hn::LoadU(doubles, values + i), weight));
    weight_sums = hn::Add(weight_sums, weight);
  }
  Cell cell{.weight = hn::GetLane(hn::SumOfLanes(doubles, weight_sums))};
  add_lanes(cell, sums, false);
  add_lanes(cell, residues, true);
  for (; i < length; ++i) {
    cell.weight += weights[i];
    core::add_compensated(cell.value, cell.residue, values[i] * weights[i]);
  }
  return cell;
}

}  // namespace
}  // namespace gatherd::tensor::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gatherd::tensor::simd {

HWY_EXPORT(widen_run);
HWY_EXPORT(exact_run);
HWY_EXPORT(total_run);
HWY_EXPORT(printed_run);
HWY_EXPORT(moments_run);
HWY_EXPORT(weighted_run);

void widen(const Run& run, double* out) { HWY_DYNAMIC_DISPATCH(widen_run)(run, out); }

Cell exact(Fold how, const Run& run, const double* mask) {
  return HWY_DYNAMIC_DISPATCH(exact_run)(how, run, mask);
}

Cell total(const Run& run, bool of_squares) {
  return HWY_DYNAMIC_DISPATCH(total_run)(run, of_squares);
}

PrintedSquares printed_squares(const Run& run, std::uint32_t position) {
  return HWY_DYNAMIC_DISPATCH(printed_run)(run, position);
}

std::optional<Moments> moments(const Run& run) { return HWY_DYNAMIC_DISPATCH(moments_run)(run); }

Cell weighted_total(const double* values, const double* weights, std::size_t length) {
  return HWY_DYNAMIC_DISPATCH(weighted_run)(values, weights, length);
}

}  // namespace gatherd::tensor::simd
#endif
