#include "tensor/cuda/plan.h"

#include <algorithm>
#include <cstring>

namespace gatherd::tensor::gpu {
namespace {

// Tiles depend on sizes alone, not on the card, so that every card adds in the same order.
constexpr std::uint64_t smallest_dense_tile_bytes = std::uint64_t{128} * 1024;
constexpr std::uint64_t strided_tile_divisor = 8;
constexpr std::uint64_t most_tiles_per_output = 4096;
constexpr std::uint64_t most_extra_tiles = 32768;

constexpr std::uint64_t divide_up(std::uint64_t a, std::uint64_t b) { return (a + b - 1) / b; }

template <class T>
std::uint32_t bytes_of(const std::vector<T>& items) {
  static_assert(sizeof(T) % vector_bytes == 0);
  return static_cast<std::uint32_t>(items.size() * sizeof(T));
}

}  // namespace

void Plan::clear() {
  tasks_.clear();
  axes_.clear();
  outputs_.clear();
  output_bytes_.clear();
  packed_bytes_ = 0;
}

std::uint32_t Plan::begin_output(Reducer reducer, Domain domain) {
  outputs_.push_back({0, 0, reducer, domain});
  output_bytes_.push_back(0);
  return static_cast<std::uint32_t>(outputs_.size() - 1);
}

Task& Plan::add_task(const Operands& operands, Order order) {
  const Layout layout = layout_of(operands, order);
  Task& task = tasks_.emplace_back();
  task.base = layout.base;
  task.dtype = layout.dtype;
  task.count = layout.count;
  task.first_axis = static_cast<std::uint32_t>(axes_.size());
  task.axis_count = static_cast<std::uint8_t>(layout.count > 1 ? layout.axis_count : 0);
  axes_.insert(axes_.end(), layout.axes.begin(), layout.axes.begin() + task.axis_count);
  for (std::size_t operand = 0; operand < operand_count; ++operand) {
    const TensorView* view = operands.all()[operand];
    if (view == nullptr) continue;
    task.source[operand] = view->device == cpu ? Source::constant : Source::memory;
    if (view->device == cpu) std::memcpy(&task.constant[operand], view->data, size_of(view->dtype));
  }
  return task;
}

void Plan::add_reduction(const Operands& operands) {
  Task& task = add_task(operands, Order::fastest);
  const std::size_t size = size_of(task.dtype[value_operand]);
  const bool dense = operands.weight == nullptr && operands.where == nullptr &&
                     task.axis_count == 1 &&
                     axes_.back().strides[value_operand] == static_cast<std::int64_t>(size);
  task.work = dense ? Work::reduce_dense : Work::reduce_strided;
  task.output = static_cast<std::uint32_t>(outputs_.size() - 1);
  task.reducer = outputs_.back().reducer;
  task.domain = outputs_.back().domain;
  output_bytes_.back() += static_cast<std::uint64_t>(task.count) * size;
}

std::size_t Plan::add_pack(const TensorView& view, std::int64_t first, std::int64_t count) {
  Task& task = add_task({.value = &view}, Order::row_major);
  task.work = Work::pack;
  task.first_element = first;
  task.count = count;
  task.pack_offset = packed_bytes_;
  packed_bytes_ +=
      divide_up(static_cast<std::uint64_t>(count) * size_of(view.dtype), vector_bytes) *
      vector_bytes;
  return task.pack_offset;
}

std::uint64_t Plan::assign_tiles(std::uint64_t smallest_tile_bytes) {
  for (Output& output : outputs_) output.tile_count = 0;
  std::uint64_t tiles = 0;
  for (Task& task : tasks_) {
    const bool reduces = task.work != Work::pack;
    // Strided work has one load in flight per thread, and makes up for it with more blocks.
    const std::uint64_t unit =
        smallest_tile_bytes / (task.work == Work::reduce_dense ? 1 : strided_tile_divisor);
    const std::uint64_t units =
        reduces ? divide_up(output_bytes_[task.output], unit * most_tiles_per_output) : 1;
    const std::uint64_t elements = units * unit / size_of(task.dtype[value_operand]);
    const std::uint64_t own_tiles = divide_up(static_cast<std::uint64_t>(task.count), elements);
    task.tile_elements = static_cast<std::int64_t>(elements);
    task.first_tile = static_cast<std::uint32_t>(tiles);
    if (reduces) {
      Output& output = outputs_[task.output];
      if (output.tile_count == 0) output.first_tile = task.first_tile;
      output.tile_count += static_cast<std::uint32_t>(own_tiles);
    }
    tiles += own_tiles;
  }
  return tiles;
}

void Plan::finish() {
  std::uint64_t tile_bytes = smallest_dense_tile_bytes;
  std::uint64_t tiles = assign_tiles(tile_bytes);
  while (tiles > tasks_.size() + most_extra_tiles) tiles = assign_tiles(tile_bytes *= 2);

  launch_ = {};
  launch_.task_count = static_cast<std::uint32_t>(tasks_.size());
  launch_.output_count = static_cast<std::uint32_t>(outputs_.size());
  launch_.tile_count = static_cast<std::uint32_t>(tiles);
  launch_.axes_offset = bytes_of(tasks_);
  launch_.outputs_offset = launch_.axes_offset + bytes_of(axes_);
  launch_.table_bytes = launch_.outputs_offset + bytes_of(outputs_);
  launch_.direct = tiles == tasks_.size() &&
                   std::ranges::all_of(outputs_, [](const Output& o) { return o.tile_count == 1; });
  for (Task& task : tasks_) task.pack_offset += packed_offset();

  kernel_count_ = 0;
  const auto add_kernel = [&](Kernel kernel, std::uint64_t blocks) {
    if (blocks > 0) kernels_[kernel_count_++] = {kernel, static_cast<std::uint32_t>(blocks)};
  };
  if (!launch_.direct) {
    add_kernel(Kernel::copy_table, divide_up(launch_.table_bytes, vector_bytes * block_threads));
  }
  add_kernel(Kernel::reduce_tiles, tiles);
  if (!launch_.direct) add_kernel(Kernel::fold_outputs, outputs_.size());
}

std::size_t Plan::device_bytes() const {
  return launch_.direct ? 0 : launch_.table_bytes + (launch_.tile_count * sizeof(State));
}

Launch Plan::write_table(char* host, char* device) const {
  std::ranges::copy(tasks_, reinterpret_cast<Task*>(host));
  std::ranges::copy(axes_, reinterpret_cast<Axis*>(host + launch_.axes_offset));
  std::ranges::copy(outputs_, reinterpret_cast<Output*>(host + launch_.outputs_offset));
  Launch launch = launch_;
  launch.host = host;
  launch.device = device;
  return launch;
}

State Plan::result(const char* host, std::uint32_t output) const {
  return reinterpret_cast<const State*>(host + launch_.table_bytes)[output];
}

}  // namespace gatherd::tensor::gpu
