// The inner loops that work on the elements' bits: the sketch's bins, and the checksum.
#include <algorithm>
#include <array>
#include <limits>
#include <numeric>

#include "core/reduce/checksum.h"
#include "core/reduce/sketch.h"
#include "tensor/cpu/simd.h"

// Highway compiles the rest of this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tensor/cpu/simd_bits.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace gatherd::tensor::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Left to the compiler, which vectorises it because the extremes are found on integers.
template <class T>
Range bins_of(const char* first, std::size_t length, std::uint16_t* HWY_RESTRICT out) {
  using Real = decltype(core::widen(T{}));
  using Key = std::make_signed_t<core::BitsOf<Real>>;
  constexpr Key infinity = std::bit_cast<Key>(std::numeric_limits<Real>::infinity());
  constexpr std::size_t cache_line = 64;
  for (std::size_t at = 0; at < length * sizeof(T); at += cache_line) prefetch_ahead(first + at);
  Key low = infinity;
  Key high = -infinity;
  for (std::size_t i = 0; i < length; ++i) {
    const Real x = core::widen(core::load<T>(first + (i * sizeof(T))));
    const auto bits = std::bit_cast<Key>(x);
    const Key magnitude = bits & std::numeric_limits<Key>::max();
    const Key key = bits < 0 ? -magnitude : magnitude;
    const Key if_finite = magnitude < infinity ? -1 : 0;
    low = std::min<Key>(low, (key & if_finite) | (infinity & ~if_finite));
    high = std::max<Key>(high, (key & if_finite) | (-infinity & ~if_finite));
    static_assert(nonfinite_bin == 0);
    out[i] = static_cast<std::uint16_t>(core::bin_of(x) & if_finite);
  }
  const auto real_of = [](Key key) -> double {
    return key < 0 ? -std::bit_cast<Real>(-key) : std::bit_cast<Real>(key);
  };
  return {real_of(low), real_of(high)};
}

Range bins_run(const Run& run, std::uint16_t* out) {
  return with_float_type(
      run.dtype, [&]<class T>(T) HWY_ATTR { return bins_of<T>(run.first, run.length, out); });
}

#if HWY_TARGET == HWY_SCALAR
template <class T>
std::size_t checksum_vectors(const Run& /*run*/, std::uint32_t /*position*/, Checksum& /*sum*/) {
  return 0;
}
#else
/// `SumOfLanes` adds signed numbers in GCC's AVX-512 header, where overflow is undefined.
template <class Tag>
hn::TFromD<Tag> wrapping_sum(Tag tag, hn::Vec<Tag> vector) {
  std::array<hn::TFromD<Tag>, hn::MaxLanes(Tag())> lanes{};
  hn::StoreU(vector, tag, lanes.data());
  return std::accumulate(lanes.begin(), lanes.end(), hn::TFromD<Tag>{0});
}

/// Returns how many elements it took. A 64-bit element is two lanes with one position.
template <class T>
std::size_t checksum_vectors(const Run& run, std::uint32_t position, Checksum& checksum) {
  const hn::ScalableTag<std::uint32_t> words;
  const hn::ScalableTag<std::uint64_t> pairs;
  constexpr bool is_wide = sizeof(T) == 8;
  const std::size_t step = hn::Lanes(words) / (is_wide ? 2 : 1);
  const auto scramble = [](auto product) HWY_ATTR {
    return hn::Xor(product, hn::ShiftRight<core::scramble_shift>(product));
  };
  const auto odd_lanes = [&](auto lanes) HWY_ATTR {
    return hn::BitCast(words, hn::ShiftRight<32>(hn::BitCast(pairs, lanes)));
  };
  const auto word_factor = hn::Set(words, core::word_factor);
  const auto stride = hn::Set(words, static_cast<std::uint32_t>(step) * core::position_factor);
  auto places = hn::Mul(
      hn::Add(hn::ShiftRight<is_wide ? 1 : 0>(hn::Iota(words, 0)), hn::Set(words, position + 1)),
      hn::Set(words, core::position_factor));
  auto even = hn::Zero(pairs);
  auto odd = even;
  auto plain = hn::Zero(words);
  std::size_t i = 0;
  for (; i + step <= run.length; i += step) {
    const char* address = run.first + (i * sizeof(T));
    prefetch_ahead(address);
    auto loaded = plain;
    if constexpr (sizeof(T) >= 4) {
      loaded = hn::LoadU(words, reinterpret_cast<const std::uint32_t*>(address));
    } else {
      const hn::Rebind<core::BitsOf<T>, decltype(words)> narrow;
      loaded = hn::PromoteTo(words,
                             hn::LoadU(narrow, reinterpret_cast<const core::BitsOf<T>*>(address)));
    }
    if constexpr (std::is_same_v<T, core::Flag>) loaded = hn::Min(loaded, hn::Set(words, 1));
    const auto values = scramble(hn::Mul(loaded, word_factor));
    const auto multipliers = scramble(places);
    even = hn::Add(even, hn::MulEven(values, multipliers));
    odd = hn::Add(odd, hn::MulEven(odd_lanes(values), odd_lanes(multipliers)));
    plain = hn::Add(plain, values);
    places = hn::Add(places, stride);
  }
  checksum.of_low_words += wrapping_sum(pairs, even);
  (is_wide ? checksum.of_high_words : checksum.of_low_words) += wrapping_sum(pairs, odd);
  checksum.plain += wrapping_sum(words, plain);
  return i;
}
#endif

Checksum checksum_run(const Run& run, std::uint32_t position) {
  return core::with_bits(run.dtype, [&]<class T>(T) HWY_ATTR {
    Checksum checksum{.bytes = run.length * sizeof(T)};
    const bool is_dense = run.stride == std::int64_t{sizeof(T)};
    for (std::size_t i = is_dense ? checksum_vectors<T>(run, position, checksum) : 0;
         i < run.length; ++i) {
      core::add_to_checksum(checksum,
                            core::load<T>(run.first + (static_cast<std::int64_t>(i) * run.stride)),
                            position + static_cast<std::uint32_t>(i));
    }
    return checksum;
  });
}

}  // namespace
}  // namespace gatherd::tensor::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gatherd::tensor::simd {

HWY_EXPORT(bins_run);
HWY_EXPORT(checksum_run);

Range bins(const Run& run, std::uint16_t* out) { return HWY_DYNAMIC_DISPATCH(bins_run)(run, out); }

Checksum checksum(const Run& run, std::uint32_t position) {
  return HWY_DYNAMIC_DISPATCH(checksum_run)(run, position);
}

}  // namespace gatherd::tensor::simd
#endif
