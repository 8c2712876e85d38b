#pragma once

#include "tensor/cuda/thread_work.h"

/// The bodies of the kernels. A `Block` has `index()`, `shared<T>()` for its shared memory, and
/// `each_thread(f)`, which runs `f(thread)` on all its threads and then waits for them. The device
/// and the simulated grid differ in nothing else. Every fold of floats has a fixed order.
namespace gatherd::tensor::gpu {

struct SharedMemory {
  Task task;
  std::array<Axis, Shape::max_size> axes;
  std::array<State, block_threads> states;
  std::uint32_t counter;
};

GATHERD_KERNEL_CODE State folded(const State& a, const State& b, Fold how, Domain domain) {
  const auto fold_as = [&]<class Held>(Held held, auto... options) GATHERD_INLINE {
    core::fold(held, held_in<Held>(b), options...);
    return state_of(held);
  };
  switch (how) {
    // A sketch's state is its extremes and what it left out; its counts lie in device memory.
    case Fold::sketch:
    case Fold::moments:
      return fold_as(held_in<Moments>(a));
    case Fold::checksum:
      return fold_as(held_in<Checksum>(a));
    // A cell alone is the start of this, with no fingerprint.
    case Fold::squares:
      return fold_as(held_in<PrintedSquares>(a));
    case Fold::total:
    case Fold::least:
    case Fold::greatest:
    case Fold::text:
      break;
  }
  return fold_as(held_in<Cell>(a), how, domain);
}

/// Folds the threads' states as a tree, and has thread 0 store the result.
template <class Block>
GATHERD_KERNEL_CODE void fold_block(Block& block, SharedMemory& shared, Fold how, Domain domain,
                                    State* result) {
  auto& states = shared.states;
  GATHERD_DO_NOT_UNROLL
  for (unsigned width = block_threads / 2; width > 0; width /= 2) {
    block.each_thread([&](unsigned thread) GATHERD_INLINE {
      if (thread >= width) return;
      states[thread] = folded(states[thread], states[thread + width], how, domain);
      if (width == 1) *result = states[0];
    });
  }
}

/// A kernel copies the table, not the copy engine, which may be busy with the next batch of data.
template <class Block>
GATHERD_KERNEL_CODE void prepare(Block& block, const Launch& launch) {
  block.each_thread([&](unsigned thread) GATHERD_INLINE {
    const std::size_t index = (std::size_t{block.index()} * block_threads) + thread;
    if (index < launch.table_bytes / vector_bytes) {
      reinterpret_cast<Vector*>(launch.device)[index] =
          reinterpret_cast<const Vector*>(launch.host)[index];
    }
    if (index < launch.zeros_bytes / vector_bytes) {
      reinterpret_cast<Vector*>(launch.device + launch.zeros_offset)[index] = {};
    }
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

/// Fetches the block's task and its axes into shared memory.
template <class Block>
GATHERD_KERNEL_CODE Tile find_tile(Block& block, SharedMemory& shared, const Launch& launch) {
  const Task& task = shared.task;
  const char* table = launch.direct ? launch.host : launch.device;
  const auto* tasks = reinterpret_cast<const Task*>(table);
  block.each_thread([&](unsigned thread) GATHERD_INLINE {
    if (thread > 0) return;
    shared.counter = 0;
    shared.task = tasks[launch.direct ? block.index()
                                      : task_of_tile(tasks, launch.task_count, block.index())];
  });
  block.each_thread([&](unsigned thread) GATHERD_INLINE {
    const auto* axes = reinterpret_cast<const Axis*>(table + launch.axes_offset);
    if (thread < task.axis_count) shared.axes[thread] = axes[task.first_axis + thread];
  });
  const std::int64_t skipped = (block.index() - task.first_tile) * task.tile_elements;
  const std::int64_t left = task.count - skipped;
  return {task.first_element + skipped, left < task.tile_elements ? left : task.tile_elements};
}

GATHERD_KERNEL_CODE State* host_states(const Launch& launch) {
  return reinterpret_cast<State*>(launch.host + launch.table_bytes);
}

GATHERD_KERNEL_CODE State* tile_states(const Launch& launch) {
  return reinterpret_cast<State*>(launch.device + launch.table_bytes);
}

GATHERD_KERNEL_CODE State* running_states(const Launch& launch) {
  return reinterpret_cast<State*>(launch.device + launch.zeros_offset);
}

template <class Block>
GATHERD_KERNEL_CODE void reduce_tiles(Block& block, const Launch& launch) {
  auto& shared = block.template shared<SharedMemory>();
  const Task& task = shared.task;
  const Tile tile = find_tile(block, shared, launch);
  if (task.fold == Fold::sketch) return;
  const bool reduces = task.work != Work::pack && task.work != Work::add_to_cells;
  block.each_thread([&](unsigned thread) GATHERD_INLINE {
    const Axis* axes = shared.axes.data();
    if (reduces) {
      shared.states[thread] = reduce_share(task, axes, tile, thread);
    } else if (task.work == Work::pack) {
      pack_share(task, axes, tile, thread, launch.host + task.target_offset);
    } else {
      add_share_to_cells(task, axes, tile, thread,
                         reinterpret_cast<Cell*>(launch.device + task.target_offset));
    }
  });
  if (!reduces) return;
  fold_block(
      block, shared, task.fold, task.domain,
      launch.direct ? host_states(launch) + task.output : tile_states(launch) + block.index());
}

GATHERD_KERNEL_CODE Output output_at(const Launch& launch, unsigned index) {
  return reinterpret_cast<const Output*>(launch.device + launch.outputs_offset)[index];
}

template <class Block>
GATHERD_KERNEL_CODE void list_counts(Block& block, SharedMemory& shared, const Launch& launch,
                                     const Output& output) {
  const auto* counts = reinterpret_cast<const std::uint64_t*>(launch.device + output.counts_offset);
  auto* list = reinterpret_cast<std::uint64_t*>(launch.host + output.list_offset);
  block.each_thread([&](unsigned thread) GATHERD_INLINE {
    if (thread == 0) shared.counter = 0;
  });
  block.each_thread([&](unsigned thread) GATHERD_INLINE {
    constexpr unsigned in_flight = 16;
    for (unsigned first = thread; first < core::bin_count; first += in_flight * block_threads) {
      std::array<std::uint64_t, in_flight> loaded{};
      GATHERD_UNROLL
      for (unsigned i = 0; i < in_flight; ++i) loaded[i] = counts[first + (i * block_threads)];
      GATHERD_UNROLL
      for (unsigned i = 0; i < in_flight; ++i) {
        if (loaded[i] == 0) continue;
        list[1 + add_atomically(shared.counter, 1)] =
            (loaded[i] << 16U) | (first + (i * block_threads));
      }
    }
  });
  block.each_thread([&](unsigned thread) GATHERD_INLINE {
    if (thread == 0) list[0] = shared.counter;
  });
}

template <class Block>
GATHERD_KERNEL_CODE void fold_outputs(Block& block, const Launch& launch) {
  auto& shared = block.template shared<SharedMemory>();
  const Output output = output_at(launch, block.index());
  const State* tiles = tile_states(launch) + output.first_tile;
  State* result = (launch.replayed ? running_states(launch) : host_states(launch)) + block.index();
  block.each_thread([&](unsigned thread) GATHERD_INLINE {
    State state{};
    if (launch.replayed && thread == 0) state = *result;
    for (std::uint32_t tile = thread; tile < output.tile_count; tile += block_threads) {
      state = folded(state, tiles[tile], output.fold, output.domain);
    }
    shared.states[thread] = state;
  });
  fold_block(block, shared, output.fold, output.domain, result);
  if (output.fold == Fold::sketch && !launch.replayed) list_counts(block, shared, launch, output);
}

/// Copies what replays have added up to the host: a block for each output, and more for the cells.
template <class Block>
GATHERD_KERNEL_CODE void take_outputs(Block& block, const Launch& launch) {
  block.each_thread([&](unsigned thread) GATHERD_INLINE {
    const std::size_t index = (std::size_t{block.index()} * block_threads) + thread;
    if (index < ((launch.output_count * sizeof(State)) + launch.cells_bytes) / vector_bytes) {
      reinterpret_cast<Vector*>(host_states(launch))[index] =
          reinterpret_cast<const Vector*>(running_states(launch))[index];
    }
  });
  if (block.index() >= launch.output_count) return;
  if (const Output output = output_at(launch, block.index()); output.fold == Fold::sketch) {
    list_counts(block, block.template shared<SharedMemory>(), launch, output);
  }
}

}  // namespace gatherd::tensor::gpu
