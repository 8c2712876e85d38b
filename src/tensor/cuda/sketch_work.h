#pragma once

#include "tensor/cuda/block_work.h"

/// The kernel that counts a sketch's bins. All bins do not fit in shared memory, so a block counts
/// a *window* there, the 16 powers of two up to the largest of a sample, and the rest in device
/// memory. Counts are integers, so the order of the atomic additions does not matter.
namespace gatherd::tensor::gpu {

inline constexpr unsigned window_magnitudes = 16 * 128;
inline constexpr unsigned zeros_place = 2 * window_magnitudes;

struct SketchMemory {
  SharedMemory common;
  /// The positive bins, the negative ones, and that of 0.
  std::array<std::uint32_t, zeros_place + 1> window;
};

/// How many bins it lies from that of 0.
GATHERD_KERNEL_CODE std::uint32_t magnitude_of(std::uint32_t bin) {
  return bin < Sketch::bin_of_zero ? Sketch::bin_of_zero - bin : bin - Sketch::bin_of_zero;
}

template <class X>
struct BinCounter {
  std::uint32_t* window;
  std::uint32_t window_start;
  std::uint64_t* counts;
  /// Kept by the thread, as so many elements can be 0 that they would queue up for one counter.
  std::uint32_t zeros = 0;
  std::uint32_t nonfinite = 0;
  X low = highest<X>();
  X high = lowest<X>();

  GATHERD_KERNEL_CODE void add(X x) {
    if (!is_finite_element(x)) {
      ++nonfinite;
      return;
    }
    low = std::fmin(low, x);
    high = std::fmax(high, x);
    const std::uint32_t bin = core::bin_of(x);
    const std::uint32_t place = magnitude_of(bin) - window_start;
    if (place < window_magnitudes) {
      add_atomically(window[place + (bin < Sketch::bin_of_zero ? window_magnitudes : 0)], 1);
    } else if (bin == Sketch::bin_of_zero) {
      ++zeros;
    } else {
      add_atomically(counts[bin], 1);
    }
  }

  [[nodiscard]] GATHERD_KERNEL_CODE Moments result(std::uint64_t count) const {
    if (zeros > 0) add_atomically(window[zeros_place], zeros);
    return {.count = count - nonfinite, .nonfinite = nonfinite, .min = low, .max = high};
  }
};

template <class Block>
GATHERD_KERNEL_CODE void sketch_tiles(Block& block, const Launch& launch) {
  auto& memory = block.template shared<SketchMemory>();
  SharedMemory& shared = memory.common;
  const Task& task = shared.task;
  const Axis* axes = shared.axes.data();
  const Tile tile = find_tile(block, shared, launch);
  if (task.fold != Fold::sketch) return;
  auto* counts = reinterpret_cast<std::uint64_t*>(launch.device + task.target_offset);
  std::uint32_t* window = memory.window.data();

  block.each_thread([&](unsigned thread) GATHERD_INLINE {
    for (unsigned i = thread; i < memory.window.size(); i += block_threads) window[i] = 0;
    const std::int64_t sampled = tile.first + (tile.count * thread / block_threads);
    const auto x =
        operand_at<double>(task, value_operand, offsets_of(axes, task.axis_count, sampled));
    if (is_finite_element(x)) raise_atomically(shared.counter, magnitude_of(core::bin_of(x)));
  });
  // One more power of two, for what the sample missed.
  const std::uint32_t window_end = shared.counter + 128;
  const std::uint32_t start = window_end > window_magnitudes ? window_end - window_magnitudes : 1;

  block.each_thread([&](unsigned thread) GATHERD_INLINE {
    if (task.work == Work::reduce_dense) {
      shared.states[thread] =
          with_float_type(task.dtype[value_operand], [&]<class T>(T) GATHERD_INLINE {
            return read_dense(BinCounter<decltype(core::widen(T{}))>{window, start, counts},
                              DenseShare<T>(task, tile, thread));
          });
      return;
    }
    BinCounter<double> counter{window, start, counts};
    const std::uint64_t taken =
        for_each_real(task, axes, tile, thread,
                      [&](double x, double /*weight*/) GATHERD_INLINE { counter.add(x); });
    shared.states[thread] = state_of(counter.result(taken));
  });
  block.each_thread([&](unsigned thread) GATHERD_INLINE {
    for (unsigned i = thread; i < memory.window.size(); i += block_threads) {
      if (window[i] == 0) continue;
      const std::uint32_t magnitude = i < zeros_place ? start + (i % window_magnitudes) : 0;
      add_atomically(counts[i < window_magnitudes ? Sketch::bin_of_zero + magnitude
                                                  : Sketch::bin_of_zero - magnitude],
                     window[i]);
    }
  });
  fold_block(block, shared, task.fold, task.domain, tile_states(launch) + block.index());
}

}  // namespace gatherd::tensor::gpu
