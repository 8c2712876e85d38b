#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "gatherd/dtype.h"

/// Element types as C++ types. What is constexpr here also runs in the CUDA kernels.
namespace gatherd::core {

struct Half {
  std::uint16_t bits;
};

struct BrainHalf {
  std::uint16_t bits;
};

/// float8 with 4 bits of exponent. It has no infinity, and one NaN of each sign.
struct Quarter43 {
  std::uint8_t bits;
};

/// float8 with 5 bits of exponent: the upper byte of a float16.
struct Quarter52 {
  std::uint8_t bits;
};

/// Any byte but 0 is true: a C++ bool holding another would be undefined behaviour.
struct Flag {
  std::uint8_t bits;
};

template <class T>
inline constexpr bool is_exact = std::is_integral_v<T> || std::is_same_v<T, Flag>;

/// The unsigned integer of the same size.
template <class T>
using BitsOf = std::conditional_t<sizeof(T) <= 2,
                                  std::conditional_t<sizeof(T) == 1, std::uint8_t, std::uint16_t>,
                                  std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>>;

/// The element as a type that arithmetic works on, without loss.
template <class T>
constexpr T widen(T element) {
  return element;
}

constexpr std::uint8_t widen(Flag flag) { return flag.bits != 0 ? 1 : 0; }

constexpr float widen(BrainHalf half) {
  return std::bit_cast<float>(static_cast<std::uint32_t>(half.bits) << 16U);
}

constexpr float widen(Half half) {
  const std::uint32_t sign = (half.bits & 0x8000U) << 16U;
  const std::uint32_t magnitude = half.bits & 0x7FFFU;
  std::uint32_t bits = (magnitude << 13U) + ((127U - 15U) << 23U);
  if (magnitude >= 0x7C00U) bits |= 0x7F800000U;
  if (magnitude < 0x0400U) {
    bits = std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  }
  return std::bit_cast<float>(bits | sign);
}

/// A float8 is a float16 times a constant.
template <class Quarter>
inline constexpr float scale_from_half = std::is_same_v<Quarter, Quarter43> ? 256 : 1;

constexpr Half half_of(Quarter52 quarter) {
  return {static_cast<std::uint16_t>(quarter.bits << 8U)};
}

constexpr Half half_of(Quarter43 quarter) {
  const unsigned magnitude = quarter.bits & 0x7FU;
  const unsigned half = magnitude == 0x7FU ? 0x7E00U : magnitude << 7U;
  return {static_cast<std::uint16_t>(half | ((quarter.bits & 0x80U) << 8U))};
}

constexpr float widen(Quarter52 quarter) { return widen(half_of(quarter)); }
constexpr float widen(Quarter43 quarter) {
  return scale_from_half<Quarter43> * widen(half_of(quarter));
}

/// Rounds to the nearest, ties to even.
Half to_half(double value);
BrainHalf to_brain_half(double value);

/// Needs no alignment.
template <class T>
T load(const char* address) {
  T element;
  std::memcpy(&element, address, sizeof(T));
  return element;
}

/// Calls `visitor` with a value of the C++ type of `dtype`, which must not be `opaque`.
template <class Visitor>
[[gnu::always_inline]] constexpr decltype(auto) with_type(DType dtype, Visitor&& visitor) {
  switch (dtype) {
    case DType::boolean:
      return visitor(Flag{});
    case DType::i8:
      return visitor(std::int8_t{});
    case DType::i16:
      return visitor(std::int16_t{});
    case DType::i32:
      return visitor(std::int32_t{});
    case DType::i64:
      return visitor(std::int64_t{});
    case DType::u8:
      return visitor(std::uint8_t{});
    case DType::u16:
      return visitor(std::uint16_t{});
    case DType::u32:
      return visitor(std::uint32_t{});
    case DType::u64:
      return visitor(std::uint64_t{});
    case DType::f16:
      return visitor(Half{});
    case DType::bf16:
      return visitor(BrainHalf{});
    case DType::f8_e4m3:
      return visitor(Quarter43{});
    case DType::f8_e5m2:
      return visitor(Quarter52{});
    case DType::f32:
      return visitor(float{});
    default:
      return visitor(double{});
  }
}

/// The same for a float of 16 bits or more.
template <class Visitor>
[[gnu::always_inline]] constexpr decltype(auto) with_float_type(DType dtype, Visitor&& visitor) {
  if (dtype == DType::f16) return visitor(Half{});
  if (dtype == DType::bf16) return visitor(BrainHalf{});
  return dtype == DType::f32 ? visitor(float{}) : visitor(double{});
}

/// The same with the unsigned integer of its size, for all but bools.
template <class Visitor>
[[gnu::always_inline]] constexpr decltype(auto) with_bits(DType dtype, Visitor&& visitor) {
  const std::size_t size = size_of(dtype);
  if (size == 1) return dtype == DType::boolean ? visitor(Flag{}) : visitor(std::uint8_t{});
  if (size == 2) return visitor(std::uint16_t{});
  return size == 4 ? visitor(std::uint32_t{}) : visitor(std::uint64_t{});
}

}  // namespace gatherd::core
