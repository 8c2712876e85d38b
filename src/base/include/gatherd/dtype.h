#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace gatherd {

/// An element type. The numbers are those of the wire.
enum class DType : std::uint8_t {
  boolean = 0,
  i8 = 1,
  i16 = 2,
  i32 = 3,
  i64 = 4,
  u8 = 5,
  u16 = 6,
  u32 = 7,
  u64 = 8,
  f16 = 9,
  bf16 = 10,
  f32 = 11,
  f64 = 12,
  /// Elements that travel but are never reduced, such as NumPy strings. See `Array::opaque_type`.
  opaque = 13,
  /// PyTorch's float8_e4m3fn and float8_e5m2. They are reduced, but do not travel in an `Array`.
  f8_e4m3 = 14,
  f8_e5m2 = 15,
};

/// Bytes per element; 0 for `opaque`.
constexpr std::size_t size_of(DType dtype) {
  switch (dtype) {
    case DType::boolean:
    case DType::i8:
    case DType::u8:
    case DType::f8_e4m3:
    case DType::f8_e5m2:
      return 1;
    case DType::i16:
    case DType::u16:
    case DType::f16:
    case DType::bf16:
      return 2;
    case DType::i32:
    case DType::u32:
    case DType::f32:
      return 4;
    case DType::i64:
    case DType::u64:
    case DType::f64:
      return 8;
    case DType::opaque:
      break;
  }
  return 0;
}

constexpr bool is_floating(DType dtype) { return dtype >= DType::f16 && dtype != DType::opaque; }

/// The name that NumPy and PyTorch use, such as "float32".
std::string_view name_of(DType dtype);

template <class T>
concept Element = std::is_arithmetic_v<T> && sizeof(T) <= 8;

template <Element T>
constexpr DType dtype_of() {
  if constexpr (std::same_as<T, bool>) {
    return DType::boolean;
  } else if constexpr (std::floating_point<T>) {
    return sizeof(T) == 4 ? DType::f32 : DType::f64;
  } else {
    auto dtype = static_cast<std::uint8_t>(std::is_signed_v<T> ? DType::i8 : DType::u8);
    for (std::size_t size = 1; size < sizeof(T); size *= 2) ++dtype;
    return static_cast<DType>(dtype);
  }
}

}  // namespace gatherd
