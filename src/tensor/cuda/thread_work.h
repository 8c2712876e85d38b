#pragma once

#include <bit>

#include "tensor/cuda/accumulators.h"

/// One thread's share of a tile. Neighbouring threads read neighbouring addresses.
namespace gatherd::tensor::gpu {

/// The elements of a task that one block works on.
struct Tile {
  std::int64_t first;
  std::int64_t count;
};

struct alignas(vector_bytes) Vector {
  std::uint32_t x, y, z, w;
};

template <class T>
GATHERD_KERNEL_CODE T load_aligned(const char* address) {
#ifdef __CUDACC__
  // Telling the compiler that the memory is global gives one 16-byte load, not four generic ones.
  if constexpr (std::is_same_v<T, Vector>) {
    const uint4 loaded = __ldg(reinterpret_cast<const uint4*>(address));
    return {loaded.x, loaded.y, loaded.z, loaded.w};
  }
#endif
  return *reinterpret_cast<const T*>(address);
}

/// Takes elements out of 64 bits by shifts, since indexing would force them into local memory.
template <class T>
GATHERD_KERNEL_CODE T element_in(std::uint64_t bits, unsigned index) {
  using Small = std::conditional_t<sizeof(T) == 1, std::uint8_t, std::uint16_t>;
  using Large = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  using Bits = std::conditional_t<sizeof(T) <= 2, Small, Large>;
  return std::bit_cast<T>(static_cast<Bits>(bits >> (8 * sizeof(T) * index)));
}

template <class T>
GATHERD_KERNEL_CODE auto element_in(const Vector& vector, unsigned index) {
  constexpr unsigned per_half = 8 / sizeof(T);
  const std::uint64_t half = index < per_half ? vector.x | (std::uint64_t{vector.y} << 32U)
                                              : vector.z | (std::uint64_t{vector.w} << 32U);
  return core::widen(element_in<T>(half, index % per_half));
}

template <class T, class Accumulator>
GATHERD_KERNEL_CODE void add_vector(Accumulator& accumulator, const Vector& vector) {
  constexpr unsigned lanes = vector_bytes / sizeof(T);
  if constexpr (requires { accumulator.has_pivot; }) {
    bool ordinary = accumulator.has_pivot;
    GATHERD_UNROLL
    for (unsigned i = 0; i < lanes; ++i) ordinary &= is_finite_element(element_in<T>(vector, i));
    if (ordinary) {
      GATHERD_UNROLL
      for (unsigned i = 0; i < lanes; ++i) accumulator.add_finite(element_in<T>(vector, i));
      return;
    }
  }
  GATHERD_UNROLL
  for (unsigned i = 0; i < lanes; ++i) accumulator.add(element_in<T>(vector, i));
}

/// Reads single elements up to the first aligned address and after the last, and vectors between.
template <class T, class Accumulator>
GATHERD_KERNEL_CODE State read_dense(Accumulator accumulator, const char* first, std::int64_t count,
                                     unsigned thread) {
  constexpr std::int64_t size = sizeof(T);
  constexpr std::int64_t lanes = vector_bytes / size;
  constexpr std::int64_t threads = block_threads;
  constexpr std::int64_t step = threads * lanes * size;
  const auto misalignment =
      static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(first) % vector_bytes) / size;
  const std::int64_t to_boundary = (lanes - misalignment) % lanes;
  const std::int64_t head = to_boundary < count ? to_boundary : count;
  const std::int64_t vectors = (count - head) / lanes;

  std::int64_t left = (vectors + threads - 1 - thread) / threads;
  auto taken = static_cast<std::uint64_t>(left * lanes);
  if (thread < count - (vectors * lanes)) {
    const std::int64_t index = thread < head ? thread : thread + (vectors * lanes);
    accumulator.add(core::widen(load_aligned<T>(first + (index * size))));
    ++taken;
  }
  std::int64_t offset = (head + (thread * lanes)) * size;
  // Floats are what is large. Four loads in flight per thread keep the memory system busy.
  if constexpr (!core::is_exact<T>) {
    for (; left >= 4; left -= 4, offset += 4 * step) {
      const auto a = load_aligned<Vector>(first + offset);
      const auto b = load_aligned<Vector>(first + offset + step);
      const auto c = load_aligned<Vector>(first + offset + (2 * step));
      const auto d = load_aligned<Vector>(first + offset + (3 * step));
      add_vector<T>(accumulator, a);
      add_vector<T>(accumulator, b);
      add_vector<T>(accumulator, c);
      add_vector<T>(accumulator, d);
    }
  }
  for (; left > 0; --left, offset += step) {
    add_vector<T>(accumulator, load_aligned<Vector>(first + offset));
  }
  return std::bit_cast<State>(accumulator.result(taken));
}

/// One element of an operand, converted to `X`.
template <class X>
GATHERD_KERNEL_CODE X operand_at(const Task& task, Operand operand, const ByteOffsets& offsets) {
  return core::with_type(task.dtype[operand], [&]<class T>(T) GATHERD_INLINE {
    const T element = task.source[operand] == Source::constant
                          ? element_in<T>(task.constant[operand], 0)
                          : load_aligned<T>(task.base[operand] + offsets[operand]);
    return static_cast<X>(+core::widen(element));
  });
}

template <class Visit>
GATHERD_KERNEL_CODE void for_each_selected(const Task& task, const Axis* axes, Tile tile,
                                           unsigned thread, Visit visit) {
  for (std::int64_t i = thread; i < tile.count; i += block_threads) {
    const ByteOffsets offsets = offsets_of(axes, task.axis_count, tile.first + i);
    if (task.source[where_operand] == Source::absent ||
        operand_at<double>(task, where_operand, offsets) != 0) {
      visit(offsets);
    }
  }
}

/// Calls `read` with the accumulator that the task's reducer needs for elements of type `X`.
template <class X, class Read>
GATHERD_KERNEL_CODE State with_accumulator(const Task& task, Read read) {
  if (task.reducer == Reducer::stats) return read(Spread<X>{});
  if (task.reducer == Reducer::norm) return read(RealTotal<X, true>{});
  if (task.reducer == Reducer::min || task.reducer == Reducer::max) {
    return read(Extremes<X>{.wants_min = task.reducer == Reducer::min});
  }
  if constexpr (std::is_integral_v<X>) {
    if (task.domain != Domain::real) return read(ExactTotal<X>{});
  }
  return read(RealTotal<X, false>{});
}

template <class X>
GATHERD_KERNEL_CODE State read_strided(const Task& task, const Axis* axes, Tile tile,
                                       unsigned thread) {
  return with_accumulator<X>(task, [&](auto accumulator) GATHERD_INLINE {
    std::uint64_t taken = 0;
    for_each_selected(task, axes, tile, thread, [&](const ByteOffsets& offsets) GATHERD_INLINE {
      accumulator.add(operand_at<X>(task, value_operand, offsets));
      ++taken;
    });
    return std::bit_cast<State>(accumulator.result(taken));
  });
}

GATHERD_KERNEL_CODE State reduce_share(const Task& task, const Axis* axes, Tile tile,
                                       unsigned thread) {
  if (task.work == Work::reduce_dense) {
    return core::with_type(task.dtype[value_operand], [&]<class T>(T) GATHERD_INLINE {
      const char* first = task.base[value_operand] + (tile.first * std::int64_t{sizeof(T)});
      return with_accumulator<decltype(core::widen(T{}))>(
          task, [&](auto accumulator) GATHERD_INLINE {
            return read_dense<T>(accumulator, first, tile.count, thread);
          });
    });
  }
  if (task.source[weight_operand] != Source::absent) {
    WeightedTotal total;
    for_each_selected(task, axes, tile, thread, [&](const ByteOffsets& offsets) GATHERD_INLINE {
      total.add(operand_at<double>(task, value_operand, offsets),
                operand_at<double>(task, weight_operand, offsets));
    });
    return std::bit_cast<State>(total.cell);
  }
  if (task.domain == Domain::real) return read_strided<double>(task, axes, tile, thread);
  return task.dtype[value_operand] == DType::u64
             ? read_strided<std::uint64_t>(task, axes, tile, thread)
             : read_strided<std::int64_t>(task, axes, tile, thread);
}

GATHERD_KERNEL_CODE void pack_share(const Task& task, const Axis* axes, Tile tile, unsigned thread,
                                    char* out) {
  core::with_type(task.dtype[value_operand], [&]<class T>(T) GATHERD_INLINE {
    for (std::int64_t i = tile.first + thread; i < tile.first + tile.count; i += block_threads) {
      const std::int64_t offset = offsets_of(axes, task.axis_count, i)[value_operand];
      reinterpret_cast<T*>(out)[i - task.first_element] =
          load_aligned<T>(task.base[value_operand] + offset);
    }
  });
}

}  // namespace gatherd::tensor::gpu
