#pragma once

#include "tensor/cuda/thread_work.h"

/// The bodies of the kernels. A `Block` has `index()`, `shared()` for its `SharedMemory`, and
/// `each_thread(f)`, which runs `f(thread)` on all its threads and then waits for them. The device
/// and the simulated grid differ in nothing else. Every fold has a fixed order.
namespace gatherd::tensor::gpu {

struct SharedMemory {
  Task task;
  std::array<Axis, Shape::max_size> axes;
  std::array<State, block_threads> states;
};

GATHERD_KERNEL_CODE State folded(const State& a, const State& b, Reducer reducer, Domain domain) {
  if (reducer == Reducer::stats) {
    auto moments = std::bit_cast<Moments>(a);
    core::fold(moments, std::bit_cast<Moments>(b));
    return std::bit_cast<State>(moments);
  }
  auto cell = std::bit_cast<Cell>(a);
  core::fold(cell, std::bit_cast<Cell>(b), reducer, domain);
  return std::bit_cast<State>(cell);
}

/// Folds the threads' states as a tree, and has thread 0 store the result.
template <class Block>
GATHERD_KERNEL_CODE void fold_block(Block& block, Reducer reducer, Domain domain, State* result) {
  auto& states = block.shared().states;
  for (unsigned width = block_threads / 2; width > 0; width /= 2) {
    block.each_thread([&](unsigned thread) GATHERD_INLINE {
      if (thread >= width) return;
      states[thread] = folded(states[thread], states[thread + width], reducer, domain);
      if (width == 1) *result = states[0];
    });
  }
}

/// Kernels copy the table, not the copy engine, which may be busy with the next batch of data.
template <class Block>
GATHERD_KERNEL_CODE void copy_table(Block& block, const Launch& launch) {
  block.each_thread([&](unsigned thread) GATHERD_INLINE {
    const std::size_t index = (std::size_t{block.index()} * block_threads) + thread;
    if (index >= launch.table_bytes / vector_bytes) return;
    reinterpret_cast<Vector*>(launch.device)[index] =
        reinterpret_cast<const Vector*>(launch.host)[index];
  });
}

GATHERD_KERNEL_CODE std::uint32_t task_of_tile(const Task* tasks, std::uint32_t task_count,
                                               std::uint32_t tile) {
  std::uint32_t first = 0;
  for (std::uint32_t end = task_count; end - first > 1;) {
    const std::uint32_t middle = first + ((end - first) / 2);
    (tasks[middle].first_tile <= tile ? first : end) = middle;
  }
  return first;
}

template <class Block>
GATHERD_KERNEL_CODE void reduce_tiles(Block& block, const Launch& launch) {
  SharedMemory& shared = block.shared();
  const Task& task = shared.task;
  const char* table = launch.direct ? launch.host : launch.device;
  const auto* tasks = reinterpret_cast<const Task*>(table);
  block.each_thread([&](unsigned thread) GATHERD_INLINE {
    if (thread > 0) return;
    shared.task = tasks[launch.direct ? block.index()
                                      : task_of_tile(tasks, launch.task_count, block.index())];
  });
  block.each_thread([&](unsigned thread) GATHERD_INLINE {
    const auto* axes = reinterpret_cast<const Axis*>(table + launch.axes_offset);
    if (thread < task.axis_count) shared.axes[thread] = axes[task.first_axis + thread];
  });

  const std::int64_t skipped = (block.index() - task.first_tile) * task.tile_elements;
  const std::int64_t left = task.count - skipped;
  const Tile tile{task.first_element + skipped,
                  left < task.tile_elements ? left : task.tile_elements};
  if (task.work == Work::pack) {
    block.each_thread([&](unsigned thread) GATHERD_INLINE {
      pack_share(task, shared.axes.data(), tile, thread, launch.host + task.pack_offset);
    });
    return;
  }
  block.each_thread([&](unsigned thread) GATHERD_INLINE {
    shared.states[thread] = reduce_share(task, shared.axes.data(), tile, thread);
  });
  State* result =
      launch.direct ? reinterpret_cast<State*>(launch.host + launch.table_bytes) + task.output
                    : reinterpret_cast<State*>(launch.device + launch.table_bytes) + block.index();
  fold_block(block, task.reducer, task.domain, result);
}

template <class Block>
GATHERD_KERNEL_CODE void fold_outputs(Block& block, const Launch& launch) {
  const Output output =
      reinterpret_cast<const Output*>(launch.device + launch.outputs_offset)[block.index()];
  const State* tiles =
      reinterpret_cast<const State*>(launch.device + launch.table_bytes) + output.first_tile;
  block.each_thread([&](unsigned thread) GATHERD_INLINE {
    State state{};
    for (std::uint32_t tile = thread; tile < output.tile_count; tile += block_threads) {
      state = folded(state, tiles[tile], output.reducer, output.domain);
    }
    block.shared().states[thread] = state;
  });
  fold_block(block, output.reducer, output.domain,
             reinterpret_cast<State*>(launch.host + launch.table_bytes) + block.index());
}

}  // namespace gatherd::tensor::gpu
