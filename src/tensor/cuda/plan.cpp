#include "tensor/cuda/plan.h"

#include <algorithm>
#include <cstring>

namespace gatherd::tensor::gpu {
namespace {

// Tiles depend on sizes alone, not on the card, so that every card adds in the same order.
constexpr std::uint64_t smallest_dense_tile_bytes = std::uint64_t{128} * 1024;
constexpr std::uint64_t strided_tile_divisor = 8;
constexpr std::uint64_t most_tiles_per_output = 4096;
// Each tile of a sketch ends in thousands of atomic additions.
constexpr std::uint64_t most_tiles_per_sketch = 1024;
constexpr std::uint64_t most_extra_tiles = 32768;

constexpr std::uint64_t divide_up(std::uint64_t a, std::uint64_t b) { return (a + b - 1) / b; }

constexpr std::uint64_t whole_vectors(std::uint64_t bytes) {
  return divide_up(bytes, vector_bytes) * vector_bytes;
}

/// With a thread for each vector.
std::uint32_t blocks_for(std::uint64_t bytes) {
  return static_cast<std::uint32_t>(divide_up(bytes, vector_bytes * block_threads));
}

bool has_output(const Task& task) {
  return task.work != Work::pack && task.work != Work::add_to_cells;
}

template <class T>
std::uint32_t bytes_of(const std::vector<T>& items) {
  static_assert(sizeof(T) % vector_bytes == 0);
  return static_cast<std::uint32_t>(items.size() * sizeof(T));
}

}  // namespace

void Plan::clear(bool replayed) {
  tasks_.clear();
  axes_.clear();
  outputs_.clear();
  output_sizes_.clear();
  packed_bytes_ = 0;
  launch_ = {};
  launch_.replayed = replayed;
}

std::uint32_t Plan::begin_output(Reducer reducer, Domain domain) {
  outputs_.push_back({0, 0, 0, 0, spec_of(reducer).fold, domain});
  output_sizes_.emplace_back();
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

Work Plan::work_of(const Task& task) const {
  if (task.axis_count != 1) return Work::reduce_strided;
  const auto is_aligned = [&](Operand operand, std::size_t bytes) {
    return reinterpret_cast<std::uintptr_t>(task.base[operand]) % std::min(bytes, vector_bytes) ==
           0;
  };
  bool has_chunks = true;
  for (const Operand operand : {value_operand, weight_operand, where_operand}) {
    if (task.source[operand] == Source::absent) continue;
    const std::size_t size = size_of(task.dtype[operand]);
    if (axes_.back().strides[operand] != static_cast<std::int64_t>(size))
      return Work::reduce_strided;
    has_chunks = has_chunks && is_aligned(operand, chunk_elements * size);
  }
  const DType dtype = task.dtype[value_operand];
  const bool is_exact = task.domain != Domain::real || task.fold == Fold::checksum;
  if (task.source[weight_operand] == Source::absent) {
    const DType mask = task.dtype[where_operand];
    if (task.source[where_operand] == Source::absent) {
      if (is_exact || (task.fold == Fold::sketch ? is_wide_float(dtype) : is_floating(dtype))) {
        return Work::reduce_dense;
      }
    } else if (is_wide_float(dtype) && dtype != DType::f64 && size_of(mask) == 1 &&
               !is_floating(mask) &&
               (task.fold == Fold::total || task.fold == Fold::squares ||
                task.fold == Fold::moments) &&
               is_aligned(value_operand, vector_bytes) &&
               is_aligned(where_operand, vector_bytes / size_of(dtype))) {
      return Work::reduce_masked;
    }
  }
  return has_chunks && !is_exact ? Work::reduce_chunks : Work::reduce_strided;
}

void Plan::add_reduction(const Operands& operands, std::uint64_t position) {
  const Output& output = outputs_.back();
  Task& task =
      add_task(operands, output.fold == Fold::checksum ? Order::row_major : Order::fastest);
  task.output = static_cast<std::uint32_t>(outputs_.size() - 1);
  task.position = static_cast<std::uint32_t>(position);
  task.fold = output.fold;
  task.domain = output.domain;
  task.work = work_of(task);
  const auto count = static_cast<std::uint64_t>(task.count);
  output_sizes_.back().elements += count;
  output_sizes_.back().bytes += count * size_of(task.dtype[value_operand]);
}

void Plan::add_printed_squares(const Operands& operands) {
  add_reduction(operands);
  Task& task = tasks_.back();
  const bool is_dense = task.work == Work::reduce_dense && is_wide_float(operands.value->dtype);
  task.work = is_dense ? Work::print_dense : Work::print_strided;
}

std::size_t Plan::add_pack(const TensorView& view, std::int64_t first, std::int64_t count) {
  Task& task = add_task({.value = &view}, Order::row_major);
  task.work = Work::pack;
  task.first_element = first;
  task.count = count;
  task.target_offset = packed_bytes_;
  packed_bytes_ += whole_vectors(static_cast<std::uint64_t>(count) * size_of(view.dtype));
  return task.target_offset;
}

std::size_t Plan::add_cells(Reducer reducer, Domain domain, const Operands& operands) {
  Task& task = add_task(operands, Order::row_major);
  task.work = Work::add_to_cells;
  task.fold = spec_of(reducer).fold;
  task.domain = domain;
  task.target_offset = packed_bytes_;
  launch_.cells_bytes = packed_bytes_ += static_cast<std::uint64_t>(task.count) * sizeof(Cell);
  return task.target_offset;
}

std::uint64_t Plan::assign_tiles(std::uint64_t smallest_tile_bytes) {
  for (Output& output : outputs_) output.tile_count = 0;
  std::uint64_t tiles = 0;
  for (Task& task : tasks_) {
    // Other work has one load in flight per thread, and makes up for it with more blocks.
    const bool in_batches = task.work == Work::reduce_dense || task.work == Work::reduce_masked ||
                            task.work == Work::print_dense;
    const std::uint64_t unit = smallest_tile_bytes / (in_batches ? 1 : strided_tile_divisor);
    const std::uint64_t most =
        task.fold == Fold::sketch ? most_tiles_per_sketch : most_tiles_per_output;
    const std::uint64_t units =
        has_output(task) ? divide_up(output_sizes_[task.output].bytes, unit * most) : 1;
    const std::uint64_t elements = units * unit / size_of(task.dtype[value_operand]);
    const std::uint64_t own_tiles = divide_up(static_cast<std::uint64_t>(task.count), elements);
    task.tile_elements = static_cast<std::int64_t>(elements);
    task.first_tile = static_cast<std::uint32_t>(tiles);
    if (has_output(task)) {
      Output& output = outputs_[task.output];
      if (output.tile_count == 0) output.first_tile = task.first_tile;
      output.tile_count += static_cast<std::uint32_t>(own_tiles);
    }
    tiles += own_tiles;
  }
  return tiles;
}

void Plan::assign_memory() {
  launch_.axes_offset = bytes_of(tasks_);
  launch_.outputs_offset = launch_.axes_offset + bytes_of(axes_);
  launch_.table_bytes = launch_.outputs_offset + bytes_of(outputs_);
  launch_.zeros_offset = launch_.table_bytes + (launch_.tile_count * sizeof(State));
  const std::uint64_t running_bytes = replayed() ? outputs_.size() * sizeof(State) : 0;
  launch_.zeros_bytes = running_bytes + launch_.cells_bytes;
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    if (outputs_[i].fold != Fold::sketch) continue;
    outputs_[i].counts_offset = launch_.zeros_offset + launch_.zeros_bytes;
    launch_.zeros_bytes += core::bin_count * sizeof(std::uint64_t);
    outputs_[i].list_offset = host_bytes();
    const std::uint64_t most_entries =
        replayed() ? core::bin_count : std::min(output_sizes_[i].elements, core::bin_count);
    packed_bytes_ += whole_vectors((1 + most_entries) * sizeof(std::uint64_t));
  }
  for (Task& task : tasks_) {
    if (task.work == Work::pack) task.target_offset += packed_offset();
    if (task.work == Work::add_to_cells) task.target_offset += launch_.zeros_offset + running_bytes;
    if (task.fold == Fold::sketch) task.target_offset = outputs_[task.output].counts_offset;
  }
}

void Plan::choose_kernels() {
  const auto sketches =
      static_cast<std::size_t>(std::ranges::count(tasks_, Fold::sketch, &Task::fold));
  launch_.direct = !replayed() && sketches == 0 && launch_.tile_count == tasks_.size() &&
                   std::ranges::all_of(outputs_, [](const Output& o) { return o.tile_count == 1; });
  kernel_count_ = 0;
  const auto add_if = [&](bool needed, KernelCall call) {
    if (needed && call.blocks > 0) kernels_[kernel_count_++] = call;
  };
  add_if(!launch_.direct && !replayed(), preparation());
  add_if(sketches < tasks_.size(), {Kernel::reduce_tiles, launch_.tile_count});
  add_if(sketches > 0, {Kernel::sketch_tiles, launch_.tile_count});
  add_if(!launch_.direct, {Kernel::fold_outputs, launch_.output_count});
}

void Plan::finish() {
  std::uint64_t tile_bytes = smallest_dense_tile_bytes;
  std::uint64_t tiles = assign_tiles(tile_bytes);
  while (tiles > tasks_.size() + most_extra_tiles) tiles = assign_tiles(tile_bytes *= 2);
  launch_.task_count = static_cast<std::uint32_t>(tasks_.size());
  launch_.output_count = static_cast<std::uint32_t>(outputs_.size());
  launch_.tile_count = static_cast<std::uint32_t>(tiles);
  assign_memory();
  choose_kernels();
}

std::size_t Plan::device_bytes() const {
  return launch_.direct ? 0 : launch_.zeros_offset + launch_.zeros_bytes;
}

KernelCall Plan::preparation() const {
  return {Kernel::prepare,
          blocks_for(std::max<std::uint64_t>(launch_.table_bytes, launch_.zeros_bytes))};
}

KernelCall Plan::taking() const {
  return {Kernel::take_outputs,
          std::max(launch_.output_count,
                   blocks_for((outputs_.size() * sizeof(State)) + launch_.cells_bytes))};
}

Launch Plan::launch_in(Memory memory) const {
  Launch launch = launch_;
  launch.host = memory.host;
  launch.device = memory.device;
  return launch;
}

Launch Plan::write_table(char* host, char* device) const {
  std::ranges::copy(tasks_, reinterpret_cast<Task*>(host));
  std::ranges::copy(axes_, reinterpret_cast<Axis*>(host + launch_.axes_offset));
  std::ranges::copy(outputs_, reinterpret_cast<Output*>(host + launch_.outputs_offset));
  return launch_in({host, device});
}

State Plan::result(const char* host, std::uint32_t output) const {
  return reinterpret_cast<const State*>(host + launch_.table_bytes)[output];
}

std::vector<Sketch::Entry> Plan::sketch_entries(const char* host, std::uint32_t output) const {
  const auto* list = reinterpret_cast<const std::uint64_t*>(host + outputs_[output].list_offset);
  std::vector<Sketch::Entry> entries;
  entries.reserve(list[0]);
  for (const std::uint64_t entry : std::span(list + 1, list[0])) {
    entries.push_back({static_cast<std::uint16_t>(entry), entry >> 16U});
  }
  std::ranges::sort(entries, {}, &Sketch::Entry::bin);
  return entries;
}

}  // namespace gatherd::tensor::gpu
