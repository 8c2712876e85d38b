#pragma once

#include <cstdint>
#include <vector>

#include "proto/partial.h"

namespace gatherd::core {

/// A binary number that loses no digit: Kulisch's long accumulator, with only the digits in use.
/// All arguments must be finite.
class LongSum {
 public:
  void add(double x, std::uint64_t times = 1);
  void add_square(double x, std::uint64_t times);
  void add(const LongSum& other);
  void subtract_product(LongSum a, LongSum b);

  /// The nearest float64 as `value`, and the nearest to what is left as `residue`.
  [[nodiscard]] proto::Cell rounded() const;
  /// Finite whenever the quotient is, even if the sum is beyond float64.
  [[nodiscard]] double divided_by(double divisor) const;
  /// The same for a sum that is not negative, as `Squares`.
  [[nodiscard]] proto::Squares squares_divided_by(double divisor) const;

  [[nodiscard]] std::size_t heap_bytes() const { return digits_.capacity() * sizeof(std::int64_t); }
  void encode(proto::Writer& out) const;
  /// Adds an encoded sum. Throws `Malformed`.
  void merge(proto::Reader& in);

 private:
  __extension__ using Magnitude = unsigned __int128;

  void add_scaled(Magnitude magnitude, int exponent, bool is_negative);
  /// Returns the first of `count` digits, making room for them.
  std::int64_t* digits_from(int position, int count);
  /// Leaves all digits within their 32 bits and with one sign, and none at the top that is 0.
  void carry();
  /// The quotient is `first` times 2 to the power of `second`, which is even.
  [[nodiscard]] std::pair<double, int> quotient_parts(double divisor) const;
  /// Of the sum times 2 to the power of `exponent`.
  double nearest(int exponent);

  /// The first has the weight 2^(32 * `lowest_`). Carries wait in their upper halves.
  std::vector<std::int64_t> digits_;
  int lowest_ = 0;
  std::uint32_t additions_ = 0;
};

}  // namespace gatherd::core
