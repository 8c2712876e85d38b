#pragma once

#include <span>
#include <vector>

#include "tensor/cuda/driver.h"

namespace gatherd::tensor::gpu {

/// The work of one call on one stream, as the table that the kernels read.
class Plan {
 public:
  /// Starts over, and keeps the memory.
  void clear(bool replayed = false);

  /// Starts a result, into which the reductions that follow are folded. Returns its number.
  std::uint32_t begin_output(Reducer reducer, Domain domain);

  /// The operands must be valid and not empty. One that is on the host must be a single element.
  void add_reduction(const Operands& operands, std::uint64_t position = 0);

  /// The same for an output of squares, which then has a fingerprint too.
  void add_printed_squares(const Operands& operands);

  // These return an offset in `packed`.
  /// Copies `count` elements from the `first` on. Not in a plan that is replayed.
  std::size_t add_pack(const TensorView& view, std::int64_t first, std::int64_t count);
  /// Keeps a running cell for each element. Only in a plan that is replayed.
  std::size_t add_cells(Reducer reducer, Domain domain, const Operands& operands);

  /// Cuts the tasks into tiles. Call it once, after all tasks are added.
  void finish();

  [[nodiscard]] bool replayed() const { return launch_.replayed; }
  [[nodiscard]] std::size_t table_bytes() const { return launch_.table_bytes; }
  [[nodiscard]] std::size_t host_bytes() const { return packed_offset() + packed_bytes_; }
  [[nodiscard]] std::size_t device_bytes() const;

  /// Those of the call, or of each replay.
  [[nodiscard]] std::span<const KernelCall> kernels() const {
    return {kernels_.data(), kernel_count_};
  }
  [[nodiscard]] KernelCall preparation() const;
  /// Fetches what the replays have added up.
  [[nodiscard]] KernelCall taking() const;

  [[nodiscard]] Launch launch_in(Memory memory) const;
  /// The same, after writing the table to `host`.
  Launch write_table(char* host, char* device) const;

  // These read a slot's host memory once its kernels have run.
  [[nodiscard]] State result(const char* host, std::uint32_t output) const;
  [[nodiscard]] std::vector<Sketch::Entry> sketch_entries(const char* host,
                                                          std::uint32_t output) const;
  [[nodiscard]] const char* packed(const char* host) const { return host + packed_offset(); }

 private:
  struct OutputSize {
    std::uint64_t bytes = 0;
    std::uint64_t elements = 0;
  };

  Task& add_task(const Operands& operands, Order order);
  [[nodiscard]] Work work_of(const Task& task) const;
  std::uint64_t assign_tiles(std::uint64_t smallest_tile_bytes);
  void assign_memory();
  void choose_kernels();
  [[nodiscard]] std::size_t packed_offset() const {
    return launch_.table_bytes + (outputs_.size() * sizeof(State));
  }

  std::vector<Task> tasks_;
  std::vector<Axis> axes_;
  std::vector<Output> outputs_;
  std::vector<OutputSize> output_sizes_;
  std::size_t packed_bytes_ = 0;
  Launch launch_{};
  std::array<KernelCall, 4> kernels_{};
  std::size_t kernel_count_ = 0;
};

}  // namespace gatherd::tensor::gpu
