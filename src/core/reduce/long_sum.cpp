#include "core/reduce/long_sum.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/reduce/fold.h"

namespace gatherd::core {
namespace {

constexpr int digit_bits = 32;
constexpr std::int64_t radix = std::int64_t{1} << digit_bits;
constexpr std::uint32_t additions_between_carries = 1U << 29U;

struct Binary {
  std::uint64_t mantissa;
  int exponent;
};

Binary magnitude_of(double x) {
  constexpr std::uint64_t leading_one = std::uint64_t{1} << 52U;
  const auto bits = std::bit_cast<std::uint64_t>(std::fabs(x));
  const auto biased = static_cast<int>(bits >> 52U);
  if (biased == 0) return {bits, -1074};
  return {(bits % leading_one) + leading_one, biased - 1075};
}

}  // namespace

std::int64_t* LongSum::digits_from(int position, int count) {
  if (digits_.empty()) lowest_ = position;
  if (position < lowest_) {
    digits_.insert(digits_.begin(), static_cast<std::size_t>(lowest_ - position), 0);
    lowest_ = position;
  }
  const int end = position - lowest_ + count;
  if (std::ssize(digits_) < end) digits_.resize(static_cast<std::size_t>(end));
  return digits_.data() + (position - lowest_);
}

void LongSum::add_scaled(Magnitude magnitude, int exponent, bool is_negative) {
  if (magnitude == 0) return;
  if (++additions_ == additions_between_carries) carry();
  const int shift = exponent & (digit_bits - 1);
  const std::int64_t sign = is_negative ? -1 : 1;
  std::int64_t* digit = digits_from((exponent - shift) / digit_bits, 5);
  *digit += sign * static_cast<std::uint32_t>(magnitude << shift);
  for (magnitude >>= digit_bits - shift; magnitude != 0; magnitude >>= digit_bits)
    *++digit += sign * static_cast<std::uint32_t>(magnitude);
}

void LongSum::add(double x, std::uint64_t times) {
  const auto [mantissa, exponent] = magnitude_of(x);
  add_scaled(Magnitude{mantissa} * times, exponent, x < 0);
}

void LongSum::add_square(double x, std::uint64_t times) {
  const auto [mantissa, exponent] = magnitude_of(x);
  const Magnitude square = Magnitude{mantissa} * mantissa;
  add_scaled(Magnitude{static_cast<std::uint64_t>(square)} * times, 2 * exponent, false);
  add_scaled((square >> 64U) * times, (2 * exponent) + 64, false);
}

void LongSum::add(const LongSum& other) {
  int exponent = digit_bits * other.lowest_;
  for (const std::int64_t digit : other.digits_) {
    add_scaled(static_cast<Magnitude>(std::abs(digit)), exponent, digit < 0);
    exponent += digit_bits;
  }
}

void LongSum::subtract_product(LongSum a, LongSum b) {
  a.carry();
  b.carry();
  for (int i = 0; i < std::ssize(a.digits_); ++i) {
    for (int j = 0; j < std::ssize(b.digits_); ++j) {
      const Int128 product =
          Int128{a.digits_[static_cast<std::size_t>(i)]} * b.digits_[static_cast<std::size_t>(j)];
      add_scaled(static_cast<Magnitude>(product < 0 ? -product : product),
                 digit_bits * (a.lowest_ + i + b.lowest_ + j), product > 0);
    }
  }
}

void LongSum::carry() {
  additions_ = 0;
  std::int64_t carried = 0;
  for (std::int64_t& digit : digits_) {
    carried += digit;
    digit = carried % radix;
    carried /= radix;
  }
  if (carried != 0) digits_.push_back(carried);
  while (!digits_.empty() && digits_.back() == 0) digits_.pop_back();
  const std::int64_t sign = !digits_.empty() && digits_.back() < 0 ? -1 : 1;
  std::int64_t borrowed = 0;
  for (std::int64_t& digit : digits_) {
    digit -= borrowed;
    borrowed = sign * digit < 0 ? sign : 0;
    digit += borrowed * radix;
  }
  while (!digits_.empty() && digits_.back() == 0) digits_.pop_back();
}

double LongSum::nearest(int exponent) {
  carry();
  if (digits_.empty()) return 0;
  // Three digits have over 64 bits, and of the rest it only matters whether one is not 0.
  const auto first = digits_.end() - std::min<std::ptrdiff_t>(3, std::ssize(digits_));
  Int128 top = 0;
  for (auto digit = digits_.end(); digit != first;) top = (top * radix) + *--digit;
  top *= 2;
  if (std::any_of(digits_.begin(), first, [](auto d) { return d != 0; })) top += top < 0 ? -1 : 1;
  const int position = lowest_ + static_cast<int>(first - digits_.begin());
  return std::ldexp(static_cast<double>(top), (digit_bits * position) + exponent - 1);
}

Cell LongSum::rounded() const {
  LongSum rest = *this;
  const double value = rest.nearest(0);
  if (!is_finite(value)) return {.value = value};
  rest.add(-value);
  return {.value = value, .residue = rest.nearest(0)};
}

std::pair<double, int> LongSum::quotient_parts(double divisor) const {
  LongSum fraction = *this;
  fraction.carry();
  const int length = lowest_ + static_cast<int>(fraction.digits_.size());
  fraction.lowest_ -= length;
  Cell quotient = fraction.rounded();
  divide(quotient, divisor);
  return {quotient.value + quotient.residue, digit_bits * length};
}

double LongSum::divided_by(double divisor) const {
  const auto [fraction, exponent] = quotient_parts(divisor);
  return std::ldexp(fraction, exponent);
}

Squares LongSum::squares_divided_by(double divisor) const {
  const auto [fraction, exponent] = quotient_parts(divisor);
  const double quotient = std::ldexp(fraction, exponent);
  return is_in_range(quotient) ? quotient
                               : square_of(std::ldexp(std::sqrt(fraction), exponent / 2));
}

}  // namespace gatherd::core
