#pragma once

#include "core/reduce/arithmetic.h"
#include "core/reduce/checksum.h"

/// What tells `norm` that two ranks hold the same tensor, for the host and the kernels alike.
///
/// It sums each element's bits times a number for its position in memory. That is cheap enough to
/// go along with the squares, and any split of the work gives the same sum.
namespace gatherd::core {

struct Fingerprint {
  std::uint64_t sum = 0;
  /// The bits that are 1 in some element, and those that are 0 in some.
  std::uint32_t ones = 0;
  std::uint32_t zeros = 0;
};

/// Squared, or positions with equal sums would too often have multipliers with equal sums.
constexpr std::uint32_t multiplier_at(std::uint32_t position) {
  const std::uint32_t mixed = scrambled(position + 1, position_factor);
  return (mixed * mixed) | 1U;
}

template <class T>
constexpr void add_to_fingerprint(Fingerprint& print, T element, std::uint32_t position) {
  const auto bits = std::uint64_t{std::bit_cast<BitsOf<T>>(element)};
  // Without the factor, a negative integer would look like a positive one.
  const auto word = static_cast<std::uint32_t>(bits ^ ((bits >> 32U) * word_factor));
  print.sum += std::uint64_t{word} * multiplier_at(position);
  print.ones |= word;
  print.zeros |= ~word;
}

constexpr void fold(Fingerprint& into, const Fingerprint& next) {
  into.sum += next.sum;
  into.ones |= next.ones;
  into.zeros |= next.zeros;
}

/// The running state of one tensor's `Content`.
struct PrintedSquares {
  Cell cell;
  Fingerprint print;

  [[nodiscard]] proto::Content content() const {
    const auto constant = static_cast<std::uint64_t>((print.ones & print.zeros) == 0);
    return {(print.sum << 1U) | constant, squares_in(cell)};
  }
};

constexpr void fold(PrintedSquares& into, const PrintedSquares& next) {
  fold(into.cell, next.cell, Fold::squares, Domain::real);
  fold(into.print, next.print);
}

}  // namespace gatherd::core
