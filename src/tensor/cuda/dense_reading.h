#pragma once

#include "core/reduce/checksum.h"
#include "tensor/cuda/batch.h"

/// One thread's share of a dense tile. Neighbouring threads read neighbouring vectors.
namespace gatherd::tensor::gpu {

/// The elements of a task that one block works on.
struct Tile {
  std::int64_t first;
  std::int64_t count;
};

/// Single elements up to the first aligned address and after the last, and vectors between. Indices
/// count elements from the start of the tile.
template <class T>
struct DenseShare {
  static constexpr unsigned lanes = vector_bytes / sizeof(T);
  static constexpr std::int64_t step = std::int64_t{block_threads} * lanes;

  GATHERD_KERNEL_CODE DenseShare(const Task& task, Tile tile, unsigned thread)
      : first(task.base[value_operand] + (tile.first * std::int64_t{sizeof(T)})) {
    const auto misalignment = reinterpret_cast<std::uintptr_t>(first) % vector_bytes / sizeof(T);
    const auto to_boundary = static_cast<std::int64_t>((lanes - misalignment) % lanes);
    const std::int64_t head = to_boundary < tile.count ? to_boundary : tile.count;
    const std::int64_t all = (tile.count - head) / lanes;
    vectors = static_cast<std::uint32_t>((all + block_threads - 1 - thread) / block_threads);
    next = head + (std::int64_t{thread} * lanes);
    if (thread < tile.count - (all * lanes))
      single = thread < head ? thread : thread + (all * lanes);
  }

  template <class Loaded>
  [[nodiscard]] GATHERD_KERNEL_CODE Loaded load(std::int64_t index) const {
    return load_aligned<Loaded>(first + (index * std::int64_t{sizeof(T)}));
  }

  /// Four loads in flight per thread keep the memory system busy.
  [[nodiscard]] GATHERD_KERNEL_CODE Batch load_batch() const {
    return {load<Vector>(next), load<Vector>(next + step), load<Vector>(next + (2 * step)),
            load<Vector>(next + (3 * step))};
  }

  GATHERD_KERNEL_CODE void advance(unsigned taken) {
    vectors -= taken;
    next += taken * step;
  }

  const char* first;
  /// This thread's single element, or -1.
  std::int64_t single = -1;
  std::int64_t next = 0;
  std::uint32_t vectors = 0;
};

struct Unprinted {
  template <class T>
  GATHERD_KERNEL_CODE void add(T /*element*/, std::int64_t /*index*/) {}
};

struct Printer {
  /// That of the tile's first element.
  std::uint32_t position;
  Fingerprint print{};

  template <class T>
  GATHERD_KERNEL_CODE void add(T element, std::int64_t index) {
    core::add_to_fingerprint(print, element, position + static_cast<std::uint32_t>(index));
  }
};

template <class T, class Accumulator, class AnyPrinter = Unprinted>
GATHERD_KERNEL_CODE State read_dense(Accumulator accumulator, DenseShare<T> share,
                                     AnyPrinter&& printer = {}) {
  const auto print = [&](const Vector& vector, std::int64_t index) GATHERD_INLINE {
    GATHERD_UNROLL
    for (unsigned i = 0; i < share.lanes; ++i) printer.add(element_in<T>(vector, i), index + i);
  };
  std::uint64_t taken = std::uint64_t{share.vectors} * share.lanes;
  if (share.single >= 0) {
    const T element = share.template load<T>(share.single);
    printer.add(element, share.single);
    accumulator.add(widened(element));
    ++taken;
  }
  // Floats of 16 bits or more are what is large.
  if constexpr (!core::is_exact<T> && sizeof(T) > 1) {
    for (; share.vectors >= 4; share.advance(4)) {
      const Batch batch = share.load_batch();
      GATHERD_UNROLL
      for (unsigned i = 0; i < 4; ++i) print(batch[i], share.next + (i * share.step));
      if constexpr (requires { accumulator.pivot; }) accumulator.offer_pivot(real_in<T>(batch, 0));
      add_elements<T>(accumulator, batch);
    }
  }
  GATHERD_DO_NOT_UNROLL
  for (; share.vectors > 0; share.advance(1)) {
    const auto vector = share.template load<Vector>(share.next);
    print(vector, share.next);
    GATHERD_UNROLL
    for (unsigned i = 0; i < share.lanes; ++i) accumulator.add(widened(element_in<T>(vector, i)));
  }
  return state_of(accumulator.result(taken));
}

/// Puts `neutral` in the place of each element whose byte of `mask` is 0, and counts the others.
template <class T>
GATHERD_KERNEL_CODE unsigned select_in(Vector& vector, std::uint64_t mask, std::uint32_t neutral) {
  unsigned selected = 0;
  GATHERD_UNROLL
  for (unsigned part = 0; part < 4 / sizeof(T); ++part) {
    const auto bytes = static_cast<std::uint32_t>(mask >> (32 * part));
    const std::uint32_t ones =
        ((bytes | ((bytes & 0x7F7F7F7FU) + 0x7F7F7F7FU)) >> 7U) & 0x01010101U;
    selected += count_ones(ones);
    GATHERD_UNROLL
    for (unsigned i = 0; i < sizeof(T); ++i) {
      const std::uint32_t kept =
          bytes_in_order(ones * 0xFFU, sizeof(T) == 4 ? 0x1111U * i : 0x1100U + (0x2222U * i));
      std::uint32_t& word = vector.words[(part * sizeof(T)) + i];
      word = (word & kept) | (neutral & ~kept);
    }
  }
  return selected;
}

/// What is masked out becomes an element that changes nothing: 0 in a total, the pivot in a spread.
template <class T, class Accumulator>
GATHERD_KERNEL_CODE State read_masked(Accumulator accumulator, DenseShare<T> share,
                                      const char* mask) {
  using Mask = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  constexpr bool has_pivot = requires { accumulator.pivot; };
  std::uint64_t taken = 0;
  std::uint32_t neutral = 0;
  const auto add_one = [&](std::int64_t index) GATHERD_INLINE {
    if (load_aligned<std::uint8_t>(mask + index) == 0) return;
    const T element = share.template load<T>(index);
    if constexpr (has_pivot) {
      const auto bits = std::uint32_t{std::bit_cast<core::BitsOf<T>>(element)};
      if (!accumulator.has_pivot) neutral = sizeof(T) == 4 ? bits : bits * 0x10001U;
    }
    accumulator.add(widened(element));
    ++taken;
  };
  if (share.single >= 0) add_one(share.single);
  while (share.vectors > 0) {
    bool takes_batch = share.vectors >= 4;
    if constexpr (has_pivot) takes_batch = takes_batch && accumulator.has_pivot;
    if (!takes_batch) {
      const bool has_any = load_aligned<Mask>(mask + share.next) != 0;
      GATHERD_DO_NOT_UNROLL
      for (unsigned i = 0; has_any && i < share.lanes; ++i) add_one(share.next + i);
      share.advance(1);
      continue;
    }
    Batch batch = share.load_batch();
    unsigned selected = 0;
    GATHERD_UNROLL
    for (unsigned i = 0; i < 4; ++i) {
      selected +=
          select_in<T>(batch[i], load_aligned<Mask>(mask + share.next + (i * share.step)), neutral);
    }
    if (selected > 0) add_elements<T>(accumulator, batch);
    taken += selected;
    share.advance(4);
  }
  return state_of(accumulator.result(taken));
}

template <class T>
GATHERD_KERNEL_CODE State checksum_dense(DenseShare<T> share, std::uint32_t position) {
  Checksum checksum{.bytes = std::uint64_t{share.vectors} * vector_bytes};
  const auto add_vector = [&](const Vector& vector, std::int64_t index) GATHERD_INLINE {
    GATHERD_UNROLL
    for (unsigned i = 0; i < share.lanes; ++i) {
      core::add_to_checksum(checksum, element_in<T>(vector, i),
                            position + static_cast<std::uint32_t>(index) + i);
    }
  };
  if (share.single >= 0) {
    core::add_to_checksum(checksum, share.template load<T>(share.single),
                          position + static_cast<std::uint32_t>(share.single));
    checksum.bytes += sizeof(T);
  }
  for (; sizeof(T) > 1 && share.vectors >= 4; share.advance(4)) {
    const Batch batch = share.load_batch();
    GATHERD_UNROLL
    for (unsigned i = 0; i < 4; ++i) add_vector(batch[i], share.next + (i * share.step));
  }
  GATHERD_DO_NOT_UNROLL
  for (; share.vectors > 0; share.advance(1))
    add_vector(share.template load<Vector>(share.next), share.next);
  return state_of(checksum);
}

}  // namespace gatherd::tensor::gpu
