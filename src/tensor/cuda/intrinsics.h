#pragma once

#include <bit>
#include <cmath>

#include "core/reduce/element.h"
#include "tensor/cuda/task.h"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

/// The instructions that plain C++ does not reach, each beside what the simulated grid does
/// instead.
namespace gatherd::tensor::gpu {

struct alignas(vector_bytes) Vector {
  std::array<std::uint32_t, 4> words;
};

template <class T>
GATHERD_KERNEL_CODE T load_aligned(const char* address) {
#ifdef __CUDACC__
  // Telling the compiler that the memory is global gives one wide load, not several generic ones.
  if constexpr (std::is_same_v<T, Vector>) {
    const uint4 loaded = __ldg(reinterpret_cast<const uint4*>(address));
    return {{loaded.x, loaded.y, loaded.z, loaded.w}};
  } else {
    return std::bit_cast<T>(__ldg(reinterpret_cast<const core::BitsOf<T>*>(address)));
  }
#else
  return *reinterpret_cast<const T*>(address);
#endif
}

/// `core::widen`, by the hardware's conversion where there is one.
template <class T>
GATHERD_KERNEL_CODE auto widened(T element) {
#ifdef __CUDACC__
  if constexpr (std::is_same_v<T, core::Half>) {
    return __half2float(__ushort_as_half(element.bits));
  } else if constexpr (std::is_same_v<T, core::Quarter43> || std::is_same_v<T, core::Quarter52>) {
    return core::scale_from_half<T> * widened(core::half_of(element));
  } else
#endif
  {
    return core::widen(element);
  }
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
inline constexpr bool compares_pairs = false;
#else
inline constexpr bool compares_pairs = true;
#endif

/// The lesser or the greater of each of two pairs of 16-bit floats. A NaN may be lost.
template <class T, bool wants_min>
GATHERD_KERNEL_CODE std::uint32_t extreme_of_pairs(std::uint32_t a, std::uint32_t b) {
#ifdef __CUDACC__
  using Pair = std::conditional_t<std::is_same_v<T, core::Half>, __half2, __nv_bfloat162>;
  const Pair first = reinterpret_cast<const Pair&>(a);
  const Pair second = reinterpret_cast<const Pair&>(b);
  const Pair extreme = wants_min ? __hmin2(first, second) : __hmax2(first, second);
  return reinterpret_cast<const std::uint32_t&>(extreme);
#else
  std::uint32_t extreme = 0;
  for (const unsigned shift : {0U, 16U}) {
    const T first{static_cast<std::uint16_t>(a >> shift)};
    const T second{static_cast<std::uint16_t>(b >> shift)};
    const bool takes_second = (core::widen(second) < core::widen(first)) == wants_min;
    extreme |= std::uint32_t{(takes_second ? second : first).bits} << shift;
  }
  return extreme;
#endif
}

/// Byte i of the result is the byte of `word` that hexadecimal digit i of `order` names.
GATHERD_KERNEL_CODE std::uint32_t bytes_in_order(std::uint32_t word, std::uint32_t order) {
#ifdef __CUDACC__
  return __byte_perm(word, 0, order);
#else
  std::uint32_t result = 0;
  for (unsigned i = 0; i < 4; ++i) {
    result |= ((word >> (8 * ((order >> (4 * i)) & 3U))) & 0xFFU) << (8 * i);
  }
  return result;
#endif
}

GATHERD_KERNEL_CODE unsigned count_ones(std::uint32_t word) {
#ifdef __CUDACC__
  return __popc(word);
#else
  return static_cast<unsigned>(std::popcount(word));
#endif
}

/// Returns what it held before.
template <class Count>
GATHERD_KERNEL_CODE Count add_atomically(Count& counter, std::type_identity_t<Count> amount) {
#ifdef __CUDACC__
  using Native = std::conditional_t<sizeof(Count) == 4, unsigned, unsigned long long>;
  return atomicAdd(reinterpret_cast<Native*>(&counter), Native{amount});
#else
  counter += amount;
  return counter - amount;
#endif
}

GATHERD_KERNEL_CODE void raise_atomically(std::uint32_t& highest, std::uint32_t candidate) {
#ifdef __CUDACC__
  atomicMax(&highest, candidate);
#else
  highest = candidate > highest ? candidate : highest;
#endif
}

}  // namespace gatherd::tensor::gpu
