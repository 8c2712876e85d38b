#pragma once

#include <cmath>
#include <memory>

#include "core/reduce/arithmetic.h"
#include "core/reduce/long_sum.h"

namespace gatherd::core {

/// The sum of any float64 numbers, rounded only once, and so the same in any order. Two float64
/// hold most sums exactly, and a `LongSum` holds what they cannot.
class ExactSum {
 public:
  void add(double x) {
    const auto [high, error] = two_sum(high_, x);
    const auto [low, rest] = two_sum(low_, error);
    if (!is_finite(rest)) [[unlikely]]
      return spill(x);
    high_ = high;
    low_ = low;
    if (rest != 0) spill(rest);
  }

  void add_squares(Squares squares) {
    if (!(squares < 0) || !is_finite(squares)) return add(std::fabs(squares));
    spill(0);
    spilled_->finite.add_square(squares, 1);
  }

  void add(const ExactSum& other) {
    add(other.high_);
    add(other.low_);
    if (!other.spilled_) return;
    spill(other.spilled_->nonfinite);
    spilled_->finite.add(other.spilled_->finite);
  }

  /// As `LongSum::rounded`.
  [[nodiscard]] Cell rounded() const {
    const auto [value, residue] = two_sum(high_, low_);
    if (!spilled_ && is_finite(residue)) return {.value = value, .residue = residue + 0.0};
    const double nonfinite = spilled_ ? spilled_->nonfinite : 0;
    if (nonfinite != 0) return {.value = is_nan(nonfinite) ? std::nan("") : nonfinite};
    return finite_part().rounded();
  }

  /// The same for a sum of `Squares`.
  [[nodiscard]] Cell rounded_squares() const {
    const Cell cell = rounded();
    if (is_in_range(cell.value) || (spilled_ ? spilled_->nonfinite != 0 : cell.value == 0))
      return cell;
    return {.value = finite_part().squares_divided_by(1)};
  }

  [[nodiscard]] std::size_t heap_bytes() const {
    return spilled_ ? sizeof(Spilled) + spilled_->finite.heap_bytes() : 0;
  }

  void encode(proto::Writer& out) const;
  /// Adds an encoded sum. Throws `Malformed`.
  void merge(proto::Reader& in);

 private:
  struct Spilled {
    LongSum finite;
    double nonfinite = 0;
  };

  [[nodiscard]] LongSum finite_part() const {
    LongSum all = spilled_ ? spilled_->finite : LongSum();
    all.add(high_);
    all.add(low_);
    return all;
  }

  [[gnu::noinline]] void spill(double x) {
    if (!spilled_) spilled_ = std::make_unique<Spilled>();
    if (is_finite(x)) return spilled_->finite.add(x);
    spilled_->nonfinite += x;
  }

  double high_ = 0;
  double low_ = 0;
  std::unique_ptr<Spilled> spilled_;
};

}  // namespace gatherd::core
