#include "core/reduce/element.h"

#include <algorithm>
#include <cmath>

namespace gatherd::core {
namespace {

std::uint16_t round_to_16_bits(double value, int fraction_bits) {
  const int bias = (1 << (14 - fraction_bits)) - 1;
  const int infinity = ((2 * bias) + 1) << fraction_bits;
  const int sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isnan(value)) return static_cast<std::uint16_t>(infinity | (1 << (fraction_bits - 1)));
  const double magnitude = std::fabs(value);
  if (magnitude >= std::ldexp(1.0, bias + 1)) return static_cast<std::uint16_t>(sign | infinity);
  const int exponent = std::max(magnitude == 0 ? -bias : std::ilogb(magnitude), 1 - bias);
  // The significand's leading one, and a carry out of rounding, both add into the exponent field.
  const auto significand =
      static_cast<int>(std::nearbyint(std::ldexp(magnitude, fraction_bits - exponent)));
  return static_cast<std::uint16_t>(sign |
                                    (((exponent + bias - 1) << fraction_bits) + significand));
}

}  // namespace

Half to_half(double value) { return {round_to_16_bits(value, 10)}; }
BrainHalf to_brain_half(double value) { return {round_to_16_bits(value, 7)}; }

}  // namespace gatherd::core
