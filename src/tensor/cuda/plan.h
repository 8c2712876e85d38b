#pragma once

#include <span>
#include <vector>

#include "tensor/cuda/driver.h"

namespace gatherd::tensor::gpu {

/// The work of one call on one stream, as the table that the kernels read. `clear` keeps the
/// memory.
class Plan {
 public:
  void clear();

  /// Starts a result, into which the reductions that follow are folded. Returns its number.
  std::uint32_t begin_output(Reducer reducer, Domain domain);

  /// The operands must be valid and not empty. One that is on the host must be a single element.
  void add_reduction(const Operands& operands);

  /// Copies `count` elements from the `first` on, and returns their offset in `packed`.
  std::size_t add_pack(const TensorView& view, std::int64_t first, std::int64_t count);

  /// Cuts the tasks into tiles. Call it once, after all tasks are added.
  void finish();

  [[nodiscard]] std::size_t host_bytes() const { return packed_offset() + packed_bytes_; }
  [[nodiscard]] std::size_t device_bytes() const;
  [[nodiscard]] std::span<const KernelCall> kernels() const {
    return {kernels_.data(), kernel_count_};
  }

  /// Writes the table to `host`.
  Launch write_table(char* host, char* device) const;

  // These read a slot's host memory once its kernels have run.
  [[nodiscard]] State result(const char* host, std::uint32_t output) const;
  [[nodiscard]] const char* packed(const char* host) const { return host + packed_offset(); }

 private:
  Task& add_task(const Operands& operands, Order order);
  std::uint64_t assign_tiles(std::uint64_t smallest_tile_bytes);
  [[nodiscard]] std::size_t packed_offset() const {
    return launch_.table_bytes + (outputs_.size() * sizeof(State));
  }

  std::vector<Task> tasks_;
  std::vector<Axis> axes_;
  std::vector<Output> outputs_;
  std::vector<std::uint64_t> output_bytes_;
  std::size_t packed_bytes_ = 0;
  Launch launch_{};
  std::array<KernelCall, 3> kernels_{};
  std::size_t kernel_count_ = 0;
};

}  // namespace gatherd::tensor::gpu
