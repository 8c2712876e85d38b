#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "tensor/cuda/portable.h"
#include "tensor/reduction.h"

/// What the host tells the kernels. A *task* is one tensor, cut into *tiles* that each go to one
/// block of threads. An *output* is one result: the fold of the tiles of one or more tasks.
namespace gatherd::tensor::gpu {

inline constexpr unsigned block_threads = 256;
inline constexpr std::size_t vector_bytes = 16;
/// How many neighbouring elements a thread takes at once under `Work::reduce_chunks`.
inline constexpr unsigned chunk_elements = 4;

/// Holds a `Cell`, `PrintedSquares`, `Moments` or a `Checksum`. All zero, it is any of them with
/// no data.
struct alignas(16) State {
  std::array<std::uint64_t, 8> words;
};

template <class Held>
GATHERD_KERNEL_CODE State state_of(const Held& held) {
  static_assert(sizeof(Held) <= sizeof(State));
  State state{};
  std::memcpy(&state, &held, sizeof(Held));
  return state;
}

template <class Held>
GATHERD_KERNEL_CODE Held held_in(const State& state) {
  Held held;
  std::memcpy(static_cast<void*>(&held), &state, sizeof(Held));
  return held;
}

enum class Source : std::uint8_t { absent, memory, constant };

enum class Work : std::uint8_t {
  /// Dense, with no weight and no mask, and so read in vectors.
  reduce_dense,
  /// The same for floats of 16 or 32 bits with a dense mask of bytes, both aligned.
  reduce_masked,
  /// Dense and aligned operands of any types, read a chunk at a time.
  reduce_chunks,
  reduce_strided,
  /// Squares with a fingerprint: of dense floats of 16 bits or more, and of anything else.
  print_dense,
  print_strided,
  /// Copies the value's elements to the host in row-major order.
  pack,
  /// Folds each element into a running cell of its own.
  add_to_cells,
};

struct alignas(16) Task {
  std::array<const char*, operand_count> base;
  /// A single element from host memory travels here, as its bytes.
  std::array<std::uint64_t, operand_count> constant;
  std::int64_t first_element;
  std::int64_t count;
  std::int64_t tile_elements;
  /// Where packed elements go in host memory, or a sketch's counts or the cells in device memory.
  std::uint64_t target_offset;
  std::uint32_t first_tile;
  std::uint32_t first_axis;
  std::uint32_t output;
  /// For a checksum: that of the first element.
  std::uint32_t position;
  std::array<Source, operand_count> source;
  std::array<DType, operand_count> dtype;
  std::uint8_t axis_count;
  Work work;
  Fold fold;
  Domain domain;
};

struct alignas(16) Output {
  std::uint32_t first_tile;
  std::uint32_t tile_count;
  /// For a sketch: a count for each bin in device memory, and its list in host memory. The list is
  /// its length and then, in any order, each count that is not 0 above its 16 bits of bin.
  std::uint64_t counts_offset;
  std::uint64_t list_offset;
  Fold fold;
  Domain domain;
};

/// The kernels' one argument.
///
/// Pinned host memory holds the table (tasks, axes, outputs), the outputs' states, and what is
/// packed or listed. Device memory holds a copy of the table, the tiles' states, and then what must
/// start as zeros: running states and cells if the work is replayed, and the sketches' counts.
struct Launch {
  char* host;
  char* device;
  std::uint64_t zeros_offset;
  std::uint64_t zeros_bytes;
  /// Of the running cells, which follow the running states and are taken to the start of `packed`.
  std::uint64_t cells_bytes;
  std::uint32_t task_count;
  std::uint32_t output_count;
  std::uint32_t tile_count;
  std::uint32_t axes_offset;
  std::uint32_t outputs_offset;
  std::uint32_t table_bytes;
  /// Each task is one tile and has an output of its own, so one kernel does it all.
  bool direct;
  /// It is part of a graph: results add up on the device until `take_outputs` fetches them.
  bool replayed;
};

enum class Kernel : std::uint8_t {
  /// Copies the table to the device, and clears what must start as zeros.
  prepare,
  reduce_tiles,
  sketch_tiles,
  fold_outputs,
  take_outputs,
};

inline constexpr std::array all_kernels = {Kernel::prepare, Kernel::reduce_tiles,
                                           Kernel::sketch_tiles, Kernel::fold_outputs,
                                           Kernel::take_outputs};

}  // namespace gatherd::tensor::gpu
