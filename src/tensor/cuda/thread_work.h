#pragma once

#include "tensor/cuda/dense_reading.h"

/// One thread's share of a tile, whatever its layout.
namespace gatherd::tensor::gpu {

template <class T>
GATHERD_KERNEL_CODE T element_at(const Task& task, Operand operand, const ByteOffsets& offsets) {
  return task.source[operand] == Source::constant
             ? std::bit_cast<T>(static_cast<core::BitsOf<T>>(task.constant[operand]))
             : load_aligned<T>(task.base[operand] + offsets[operand]);
}

/// One element of an operand, converted to `X`.
template <class X>
GATHERD_KERNEL_CODE X operand_at(const Task& task, Operand operand, const ByteOffsets& offsets) {
  return core::with_type(task.dtype[operand], [&]<class T>(T) GATHERD_INLINE {
    return static_cast<X>(+widened(element_at<T>(task, operand, offsets)));
  });
}

/// Calls `visit(offsets, index)`.
template <class Visit>
GATHERD_KERNEL_CODE void for_each_selected(const Task& task, const Axis* axes, Tile tile,
                                           unsigned thread, Visit visit) {
  GATHERD_DO_NOT_UNROLL
  for (std::int64_t i = tile.first + thread; i < tile.first + tile.count; i += block_threads) {
    const ByteOffsets offsets = offsets_of(axes, task.axis_count, i);
    if (task.source[where_operand] == Source::absent ||
        operand_at<double>(task, where_operand, offsets) != 0) {
      visit(offsets, i);
    }
  }
}

using Chunk = std::array<double, chunk_elements>;

/// In one load, or two for 64-bit elements. An absent operand is all ones.
GATHERD_KERNEL_CODE Chunk chunk_at(const Task& task, Operand operand, std::int64_t index) {
  Chunk chunk = {1, 1, 1, 1};
  if (task.source[operand] == Source::absent) return chunk;
  const auto size = static_cast<std::int64_t>(size_of(task.dtype[operand]));
  const char* address = task.base[operand] + (index * size);
  Vector first{};
  Vector second{};
  if (size == 1) first.words[0] = load_aligned<std::uint32_t>(address);
  if (size == 2) {
    const auto both = load_aligned<std::uint64_t>(address);
    first = {{static_cast<std::uint32_t>(both), static_cast<std::uint32_t>(both >> 32U)}};
  }
  if (size >= 4) first = load_aligned<Vector>(address);
  if (size == 8) second = load_aligned<Vector>(address + vector_bytes);
  core::with_type(task.dtype[operand], [&]<class T>(T) GATHERD_INLINE {
    constexpr unsigned lanes = vector_bytes / sizeof(T);
    GATHERD_UNROLL
    for (unsigned i = 0; i < chunk_elements; ++i) {
      chunk[i] = static_cast<double>(widened(element_in<T>(i < lanes ? first : second, i % lanes)));
    }
  });
  return chunk;
}

/// Calls `visit(value, weight)` for each selected element, and returns their number.
template <class Visit>
GATHERD_KERNEL_CODE std::uint64_t for_each_real(const Task& task, const Axis* axes, Tile tile,
                                                unsigned thread, Visit visit) {
  std::uint64_t taken = 0;
  if (task.work == Work::reduce_chunks) {
    const std::int64_t whole = tile.count - (tile.count % chunk_elements);
    GATHERD_DO_NOT_UNROLL
    for (std::int64_t i = std::int64_t{thread} * chunk_elements; i < whole;
         i += std::int64_t{block_threads} * chunk_elements) {
      const Chunk where = chunk_at(task, where_operand, tile.first + i);
      const Chunk values = chunk_at(task, value_operand, tile.first + i);
      const Chunk weights = chunk_at(task, weight_operand, tile.first + i);
      GATHERD_UNROLL
      for (unsigned lane = 0; lane < chunk_elements; ++lane) {
        if (where[lane] == 0) continue;
        visit(values[lane], weights[lane]);
        ++taken;
      }
    }
    tile = {tile.first + whole, tile.count - whole};
  }
  for_each_selected(task, axes, tile, thread,
                    [&](const ByteOffsets& at, std::int64_t) GATHERD_INLINE {
                      const bool weighted = task.source[weight_operand] != Source::absent;
                      visit(operand_at<double>(task, value_operand, at),
                            weighted ? operand_at<double>(task, weight_operand, at) : 1);
                      ++taken;
                    });
  return taken;
}

/// Calls `read` with the accumulator that a sum of elements of type `X`, or their moments, needs.
template <class X, class Read>
GATHERD_KERNEL_CODE State with_sums(const Task& task, Read read) {
  if (task.fold == Fold::moments) return read(Spread<X>{});
  return task.fold == Fold::squares ? read(SquaresOf<X>{}) : read(RealTotal<X, false>{});
}

/// The same for the folds that keep integers exact.
template <class X, class Read>
GATHERD_KERNEL_CODE State with_exact(const Task& task, Read read) {
  if constexpr (std::is_integral_v<X>) {
    if (task.fold == Fold::total) return read(ExactTotal<X>{});
  }
  return read(Extremes<X>{.wants_min = task.fold == Fold::least});
}

GATHERD_KERNEL_CODE bool keeps_sums(const Task& task) {
  return task.domain == Domain::real && task.fold != Fold::least && task.fold != Fold::greatest;
}

/// Sums of integers that are not exact go by chunks instead.
template <class T>
GATHERD_KERNEL_CODE State reduce_dense(const Task& task, Tile tile, unsigned thread) {
  using X = decltype(core::widen(T{}));
  const DenseShare<T> share(task, tile, thread);
  if constexpr (is_summed_in_batches<T>) {
    if (task.work == Work::reduce_masked) {
      return with_sums<X>(task, [&](auto accumulator) GATHERD_INLINE {
        return read_masked(accumulator, share, task.base[where_operand] + tile.first);
      });
    }
  }
  const auto read = [&](auto accumulator) GATHERD_INLINE { return read_dense(accumulator, share); };
  if constexpr (!core::is_exact<T>) {
    if (keeps_sums(task)) return with_sums<X>(task, read);
  }
  return with_exact<X>(task, read);
}

/// One loop serves every fold, since each copy of it has the conversions of all types.
GATHERD_KERNEL_CODE State reduce_reals(const Task& task, const Axis* axes, Tile tile,
                                       unsigned thread) {
  Spread<double> spread;
  Cell cell;
  const std::uint64_t taken =
      for_each_real(task, axes, tile, thread, [&](double x, double weight) GATHERD_INLINE {
        if (task.fold == Fold::moments) {
          spread.add(x);
        } else if (task.fold == Fold::squares) {
          spread.squares.add(x);
        } else {
          add_weighted(cell, task.fold, x, weight);
        }
      });
  if (task.fold == Fold::squares) cell = spread.squares.result(taken);
  return task.fold == Fold::moments ? state_of(spread.result(taken)) : state_of(cell);
}

/// The cell of one selected element.
GATHERD_KERNEL_CODE Cell cell_at(const Task& task, const ByteOffsets& at) {
  Cell cell;
  if (task.domain == Domain::real) {
    const bool weighted = task.source[weight_operand] != Source::absent;
    add_weighted(cell, task.fold, operand_at<double>(task, value_operand, at),
                 weighted ? operand_at<double>(task, weight_operand, at) : 1);
    return cell;
  }
  const auto bits = operand_at<std::int64_t>(task, value_operand, at);
  const bool is_unsigned = task.dtype[value_operand] == DType::u64;
  return {.weight = 1,
          .integer = is_unsigned ? core::Int128{static_cast<std::uint64_t>(bits)} : bits};
}

GATHERD_KERNEL_CODE State checksum_share(const Task& task, const Axis* axes, Tile tile,
                                         unsigned thread) {
  return core::with_bits(task.dtype[value_operand], [&]<class T>(T) GATHERD_INLINE {
    if (task.work == Work::reduce_dense) {
      return checksum_dense(DenseShare<T>(task, tile, thread),
                            task.position + static_cast<std::uint32_t>(tile.first));
    }
    Checksum checksum;
    GATHERD_DO_NOT_UNROLL
    for (std::int64_t i = tile.first + thread; i < tile.first + tile.count; i += block_threads) {
      const std::int64_t offset = offsets_of(axes, task.axis_count, i)[value_operand];
      core::add_to_checksum(checksum, load_aligned<T>(task.base[value_operand] + offset),
                            task.position + static_cast<std::uint32_t>(i));
      checksum.bytes += sizeof(T);
    }
    return state_of(checksum);
  });
}

GATHERD_KERNEL_CODE State printed_share(const Task& task, const Axis* axes, Tile tile,
                                        unsigned thread) {
  Printer printer{static_cast<std::uint32_t>(tile.first)};
  if (task.work == Work::print_dense) {
    const State squares =
        with_float_type(task.dtype[value_operand], [&]<class T>(T) GATHERD_INLINE {
          return read_dense(SquaresOf<decltype(core::widen(T{}))>{},
                            DenseShare<T>(task, tile, thread), printer);
        });
    return state_of(PrintedSquares{held_in<Cell>(squares), printer.print});
  }
  WideSquares squares;
  std::uint64_t taken = 0;
  for_each_selected(task, axes, tile, thread,
                    [&](const ByteOffsets& at, std::int64_t i) GATHERD_INLINE {
                      core::with_type(task.dtype[value_operand], [&]<class T>(T) GATHERD_INLINE {
                        const T element = element_at<T>(task, value_operand, at);
                        printer.add(element, i - tile.first);
                        squares.add(static_cast<double>(widened(element)));
                      });
                      ++taken;
                    });
  return state_of(PrintedSquares{squares.result(taken), printer.print});
}

GATHERD_KERNEL_CODE State reduce_share(const Task& task, const Axis* axes, Tile tile,
                                       unsigned thread) {
  if (task.fold == Fold::checksum) return checksum_share(task, axes, tile, thread);
  if (task.work == Work::print_dense || task.work == Work::print_strided)
    return printed_share(task, axes, tile, thread);
  if (task.work == Work::reduce_dense || task.work == Work::reduce_masked) {
    return core::with_type(task.dtype[value_operand], [&]<class T>(T) GATHERD_INLINE {
      return reduce_dense<T>(task, tile, thread);
    });
  }
  if (task.domain == Domain::real) return reduce_reals(task, axes, tile, thread);
  Cell cell;
  for_each_selected(task, axes, tile, thread,
                    [&](const ByteOffsets& at, std::int64_t) GATHERD_INLINE {
                      core::fold(cell, cell_at(task, at), task.fold, task.domain);
                    });
  return state_of(cell);
}

GATHERD_KERNEL_CODE void add_share_to_cells(const Task& task, const Axis* axes, Tile tile,
                                            unsigned thread, Cell* cells) {
  for_each_selected(task, axes, tile, thread,
                    [&](const ByteOffsets& at, std::int64_t i) GATHERD_INLINE {
                      Cell cell = cells[i];
                      core::fold(cell, cell_at(task, at), task.fold, task.domain);
                      cells[i] = cell;
                    });
}

GATHERD_KERNEL_CODE void pack_share(const Task& task, const Axis* axes, Tile tile, unsigned thread,
                                    char* out) {
  core::with_bits(task.dtype[value_operand], [&]<class T>(T) GATHERD_INLINE {
    GATHERD_DO_NOT_UNROLL
    for (std::int64_t i = tile.first + thread; i < tile.first + tile.count; i += block_threads) {
      const std::int64_t offset = offsets_of(axes, task.axis_count, i)[value_operand];
      reinterpret_cast<T*>(out)[i - task.first_element] =
          load_aligned<T>(task.base[value_operand] + offset);
    }
  });
}

}  // namespace gatherd::tensor::gpu
