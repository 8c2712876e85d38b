#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "tensor/reduction.h"

/// What the host tells the kernels. A *task* is one tensor, cut into *tiles* that each go to one
/// block of threads. An *output* is one result: the fold of the tiles of one or more tasks.
namespace gatherd::tensor::gpu {

inline constexpr unsigned block_threads = 256;
inline constexpr std::size_t vector_bytes = 16;

/// Holds a `Cell` or `Moments`.
struct alignas(16) State {
  std::array<std::uint64_t, 6> words;
};

static_assert(sizeof(State) == sizeof(Cell) && sizeof(State) == sizeof(Moments));

enum class Source : std::uint8_t { absent, memory, constant };

enum class Work : std::uint8_t {
  /// Dense, with no weight and no mask, and so read in vectors.
  reduce_dense,
  reduce_strided,
  /// Copies the value's elements to the host in row-major order.
  pack,
};

struct alignas(16) Task {
  std::array<const char*, operand_count> base;
  /// A single element from host memory travels here, as its bytes.
  std::array<std::uint64_t, operand_count> constant;
  std::int64_t first_element;
  std::int64_t count;
  std::int64_t tile_elements;
  /// For `pack`: where in the slot's host memory the elements go.
  std::uint64_t pack_offset;
  std::uint32_t first_tile;
  std::uint32_t first_axis;
  std::uint32_t output;
  std::array<Source, operand_count> source;
  std::array<DType, operand_count> dtype;
  std::uint8_t axis_count;
  Work work;
  Reducer reducer;
  Domain domain;
};

struct alignas(16) Output {
  std::uint32_t first_tile;
  std::uint32_t tile_count;
  Reducer reducer;
  Domain domain;
};

/// The kernels' one argument. A slot has pinned host memory, which holds the table (tasks, axes,
/// outputs) and then the results, and device memory, for a copy of the table and the tiles' states.
struct Launch {
  char* host;
  char* device;
  std::uint32_t task_count;
  std::uint32_t output_count;
  std::uint32_t tile_count;
  std::uint32_t axes_offset;
  std::uint32_t outputs_offset;
  std::uint32_t table_bytes;
  /// Each task is one tile and has an output of its own, so one kernel does it all.
  bool direct;
};

enum class Kernel : std::uint8_t { copy_table, reduce_tiles, fold_outputs };

}  // namespace gatherd::tensor::gpu
