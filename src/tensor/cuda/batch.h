#pragma once

#include "tensor/cuda/accumulators.h"

/// Sums a *batch*, four vectors of 16- or 32-bit floats, with float32 arithmetic alone. Many cards
/// run float64 at a 64th of the rate, so only a batch's totals become float64.
///
/// A running sum starts at a *bias* of at least twice all that will be added. It then outweighs
/// every term, so the rounding error of each addition can be had exactly (Dekker's Fast2Sum) and is
/// added up beside it, and the bias comes off exactly at the end. The two sums hold some 44 bits.
/// A batch that is not finite, or too large or small for that, is added element by element.
namespace gatherd::tensor::gpu {

using Batch = std::array<Vector, 4>;

template <class T>
inline constexpr bool is_summed_in_batches =
    !core::is_exact<T> && (sizeof(T) == 2 || sizeof(T) == 4);

template <class T>
inline constexpr unsigned batch_elements = sizeof(Batch) / sizeof(T);

/// Takes elements out by shifts, since addressing their bytes would force them into local memory.
template <class T>
GATHERD_KERNEL_CODE T element_in(const Vector& vector, unsigned index) {
  const unsigned byte = index * unsigned{sizeof(T)};
  const std::uint32_t word = vector.words[byte / 4];
  if constexpr (sizeof(T) == 8) {
    return std::bit_cast<T>(word | (std::uint64_t{vector.words[(byte / 4) + 1]} << 32U));
  } else {
    return std::bit_cast<T>(static_cast<core::BitsOf<T>>(word >> (8 * (byte % 4))));
  }
}

template <class T>
GATHERD_KERNEL_CODE auto real_in(const Batch& batch, unsigned index) {
  constexpr unsigned lanes = vector_bytes / sizeof(T);
  const Vector& vector = batch[index / lanes];
  if constexpr (std::is_same_v<T, core::BrainHalf>) {
    const std::uint32_t word = vector.words[(index % lanes) / 2];
    return std::bit_cast<float>(index % 2 == 0 ? word << 16U : word & 0xFFFF0000U);
  } else {
    return widened(element_in<T>(vector, index % lanes));
  }
}

template <class T>
using Floats = std::array<float, batch_elements<T>>;

template <class T>
GATHERD_KERNEL_CODE Floats<T> floats_of(const Batch& batch) {
  Floats<T> floats{};
  GATHERD_UNROLL
  for (unsigned i = 0; i < batch_elements<T>; ++i) floats[i] = real_in<T>(batch, i);
  return floats;
}

/// NaN if an element is.
template <bool of_squares, std::size_t size>
GATHERD_KERNEL_CODE double biased_sum(const std::array<float, size>& floats, float bias) {
  float sum = bias;
  float errors = 0;
  GATHERD_UNROLL
  for (unsigned i = 0; i < size; ++i) {
    const float x = floats[i];
    const float next = of_squares ? std::fma(x, x, sum) : sum + x;
    const float taken = next - sum;
    errors += of_squares ? std::fma(x, x, -taken) : x - taken;
    sum = next;
  }
  return static_cast<double>(sum - bias) + static_cast<double>(errors);
}

/// Whether neither the sum nor its errors leave the normal range of float32.
GATHERD_KERNEL_CODE bool is_usable_bias(float bias) { return bias >= 0x1p-90F && bias <= 0x1p120F; }

template <class T, bool wants_min>
GATHERD_KERNEL_CODE float extreme_of(const Batch& batch) {
  const auto pick = [](float a, float b)
                        GATHERD_INLINE { return wants_min ? std::fmin(a, b) : std::fmax(a, b); };
  if constexpr (sizeof(T) == 2 && compares_pairs) {
    Vector pair = batch[0];
    GATHERD_UNROLL
    for (unsigned i = 1; i < 16; ++i) {
      pair.words[0] = extreme_of_pairs<T, wants_min>(pair.words[0], batch[i / 4].words[i % 4]);
    }
    return pick(widened(element_in<T>(pair, 0)), widened(element_in<T>(pair, 1)));
  } else {
    float extreme = real_in<T>(batch, 0);
    GATHERD_UNROLL
    for (unsigned i = 1; i < batch_elements<T>; ++i) extreme = pick(extreme, real_in<T>(batch, i));
    return extreme;
  }
}

// These return false, and change nothing, if the batch must be added element by element.

template <class T, bool of_squares>
GATHERD_KERNEL_CODE bool add_batch(RealTotal<float, of_squares>& total, const Batch& batch) {
  const Floats<T> floats = floats_of<T>(batch);
  float bound = 0;
  GATHERD_UNROLL
  for (const float x : floats) bound = of_squares ? std::fma(x, x, bound) : bound + std::fabs(x);
  const float bias = (of_squares ? 1.25F : 2.25F) * bound;
  if (!is_usable_bias(bias)) return !of_squares && bound == 0;
  total.sum += biased_sum<of_squares>(floats, bias);
  return true;
}

template <class T>
GATHERD_KERNEL_CODE bool add_batch(Spread<float>& spread, const Batch& batch) {
  constexpr float count = batch_elements<T>;
  if (!spread.has_pivot) return false;
  Floats<T> floats = floats_of<T>(batch);
  const float low = extreme_of<T, true>(batch);
  const float high = extreme_of<T, false>(batch);
  // Near the pivot, float32 has more digits than its squares keep. But there its distances from the
  // pivot are exact, and they are summed instead.
  const float pivot = spread.pivot;
  const bool is_near = sizeof(T) == 4 && low >= std::fmin(pivot / 2, 2 * pivot) &&
                       high <= std::fmax(pivot / 2, 2 * pivot);
  const float origin = is_near ? pivot : 0;
  if (is_near) {
    GATHERD_UNROLL
    for (float& x : floats) x -= origin;
  }
  const float largest = std::fmax(high - origin, origin - low);
  const float squares_bias = 1.25F * count * largest * largest;
  if (!is_usable_bias(squares_bias) && largest != 0) return false;
  const double sum = biased_sum<false>(floats, 2.25F * count * largest);
  const double squares = biased_sum<true>(floats, squares_bias);
  if (std::isnan(sum)) return false;
  const auto shift = static_cast<double>(pivot - origin);
  const double distances = std::fma(-shift, double{count}, sum);
  spread.sum += distances;
  spread.squares.sum += std::fma(-shift, sum + distances, squares);
  spread.low = std::fmin(spread.low, low);
  spread.high = std::fmax(spread.high, high);
  return true;
}

/// Adds whatever `add_batch` does not take.
template <class T, class Accumulator>
GATHERD_KERNEL_CODE void add_elements(Accumulator& accumulator, Batch batch) {
  if constexpr (is_summed_in_batches<T> && requires { add_batch<T>(accumulator, batch); }) {
    if (add_batch<T>(accumulator, batch)) return;
    // Rolled up, since this is rare: the vectors take turns in the first place.
    GATHERD_DO_NOT_UNROLL
    for (unsigned turn = 0; turn < 4; ++turn) {
      GATHERD_UNROLL
      for (unsigned i = 0; i < batch_elements<T> / 4; ++i) accumulator.add(real_in<T>(batch, i));
      batch = {batch[1], batch[2], batch[3], batch[0]};
    }
  } else {
    GATHERD_UNROLL
    for (unsigned i = 0; i < batch_elements<T>; ++i) accumulator.add(real_in<T>(batch, i));
  }
}

}  // namespace gatherd::tensor::gpu
