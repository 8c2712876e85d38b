#pragma once

#include <bit>
#include <cstdint>

#include "core/reduce/element.h"
#include "proto/partial.h"

/// The checksum of `same`, for the host and the kernels alike.
///
/// It is the sum of `scrambled(word) * multiplier(position)` over the elements. Both functions are
/// one-to-one on 32 bits, so a changed element, or a swapped pair, changes the sum by the product
/// of two non-zero numbers below 2^32, which is not 0 in 64 bits. Neither is linear, so that
/// several small changes do not cancel. A sum needs no order, and so any split of the work gives
/// it.
namespace gatherd::core {

using proto::Checksum;

inline constexpr std::uint32_t word_factor = 0x85EBCA6B;
inline constexpr std::uint32_t position_factor = 0x9E3779B1;
inline constexpr unsigned scramble_shift = 15;

constexpr std::uint32_t scrambled(std::uint32_t word, std::uint32_t odd_factor) {
  const std::uint32_t product = word * odd_factor;
  return product ^ (product >> scramble_shift);
}

/// Leaves `bytes` to the caller. Positions count from 1 inside, so the first multiplier is not 0.
template <class T>
constexpr void add_to_checksum(Checksum& checksum, T element, std::uint32_t position) {
  auto bits = std::uint64_t{std::bit_cast<BitsOf<T>>(element)};
  if constexpr (std::is_same_v<T, Flag>) bits = widen(element);
  const std::uint64_t multiplier = scrambled(position + 1, position_factor);
  const std::uint32_t low = scrambled(static_cast<std::uint32_t>(bits), word_factor);
  const std::uint32_t high = scrambled(static_cast<std::uint32_t>(bits >> 32U), word_factor);
  checksum.of_low_words += low * multiplier;
  checksum.of_high_words += high * multiplier;
  checksum.plain += low + high;
}

constexpr void fold(Checksum& into, const Checksum& next) {
  into.bytes += next.bytes;
  into.of_low_words += next.of_low_words;
  into.of_high_words += next.of_high_words;
  into.plain += next.plain;
}

}  // namespace gatherd::core
