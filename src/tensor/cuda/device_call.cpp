#include "tensor/cuda/device_call.h"

#include <algorithm>
#include <cstring>

#include "tensor/cpu/reduce.h"
#include "tensor/cuda/replayed_call.h"

namespace gatherd::tensor::gpu {
namespace {

using proto::Partial;

bool has_bad_weight(const Cell& cell) { return core::is_nan(cell.weight); }

}  // namespace

void DeviceCall::reset(int device, void* stream, bool replayed) {
  constexpr std::size_t most_kept_bytes = 65536;
  device_ = device;
  stream_ = canonical_stream(stream);
  work_.plan.clear(replayed);
  work_.names.clear();
  work_.values.clear();
  work_.elementwise.clear();
  copied_bytes_ = 0;
  interval_.reset();
  source_.reset();
  if (results_.capacity() > most_kept_bytes) results_ = {};
  results_.clear();
  failure_.clear();
  ready_.store(false, std::memory_order_relaxed);
}

DeviceCall::Wanted& DeviceCall::add_wanted(std::string_view name, const Partial& head,
                                           Domain domain) {
  Wanted& wanted =
      work_.values.emplace_back(Wanted{work_.names.size(), name.size(), head, false, 0});
  work_.names += name;
  wanted.head.domain = domain;
  return wanted;
}

void DeviceCall::add_reduction(std::string_view name, const Partial& head, const Operands& operands,
                               std::uint64_t position) {
  const Domain domain = domain_of(head.reducer, operands.value->dtype);
  const auto options_of = [](const Partial& of) {
    return std::tie(of.reducer, of.replicas, of.then, of.omitted, of.q, of.share, of.reading);
  };
  const bool is_by_content = head.share == proto::by_content;
  const Wanted* last = work_.values.empty() ? nullptr : &work_.values.back();
  if (last == nullptr || last->elementwise || name_of(*last) != name ||
      last->head.domain != domain || options_of(last->head) != options_of(head)) {
    add_wanted(name, head, domain).index = work_.plan.begin_output(head.reducer, domain);
  } else if (is_by_content) {
    work_.plan.begin_output(head.reducer, domain);
    ++work_.values.back().outputs;
  }
  if (is_by_content) return work_.plan.add_printed_squares(operands);
  work_.plan.add_reduction(operands, position);
}

void DeviceCall::add_elementwise(std::string_view name, const Partial& head,
                                 const Operands& operands) {
  Wanted& wanted = add_wanted(name, head, domain_of(head.reducer, operands.value->dtype));
  wanted.elementwise = true;
  wanted.index = work_.elementwise.size();
  auto& packed = work_.elementwise.emplace_back();
  Plan& plan = work_.plan;
  for (std::size_t operand = 0; operand < operand_count; ++operand) {
    const TensorView* view = operands.all()[operand];
    if (view == nullptr) continue;
    packed[operand].view = TensorView{.dtype = view->dtype, .shape = view->shape};
    if (plan.replayed()) {
      packed[operand].offset = plan.add_cells(head.reducer, wanted.head.domain, operands);
      return;
    }
    if (view->device == cpu) {
      std::memcpy(&packed[operand].constant, view->data, size_of(view->dtype));
    } else {
      packed[operand].offset = plan.add_pack(*view, 0, view->shape.element_count().value_or(0));
    }
  }
}

void DeviceCall::add_copy(const TensorView& view, std::int64_t first, std::int64_t count) {
  work_.plan.add_pack(view, first, count);
  copied_bytes_ = static_cast<std::size_t>(count) * size_of(view.dtype);
}

void DeviceCall::time(std::string_view name, std::shared_ptr<Interval> interval) {
  add_wanted(name, {.reducer = Reducer::timer}, Domain::real);
  interval_ = std::move(interval);
}

void DeviceCall::take_from(std::shared_ptr<ReplayedCall> source) {
  work_ = source->call().work_;
  source_ = std::move(source);
}

Partial::State DeviceCall::reduced(const Wanted& wanted, const char* host) const {
  const auto output = static_cast<std::uint32_t>(wanted.index);
  if (wanted.head.share == proto::by_content) {
    proto::Contents contents;
    for (std::uint32_t i = 0; i < wanted.outputs; ++i) {
      const auto printed = held_in<PrintedSquares>(work_.plan.result(host, output + i));
      if (printed.cell.weight > 0) contents.push_back(printed.content());
    }
    return contents;
  }
  const State state = work_.plan.result(host, output);
  switch (wanted.head.spec().fold) {
    case Fold::moments:
      return held_in<Moments>(state);
    case Fold::checksum:
      return held_in<Checksum>(state);
    case Fold::sketch: {
      const auto moments = held_in<Moments>(state);
      Sketch sketch{work_.plan.sketch_entries(host, output), moments.nonfinite};
      // Adding 0 makes -0 the same as 0, as it is on the host.
      if (moments.count > 0)
        std::tie(sketch.min, sketch.max) = std::pair(moments.min + 0.0, moments.max + 0.0);
      return sketch;
    }
    case Fold::total:
    case Fold::squares:
    case Fold::least:
    case Fold::greatest:
    case Fold::text:
      break;
  }
  const auto cell = held_in<Cell>(state);
  if (has_bad_weight(cell)) return proto::Spoiled{bad_weight_text};
  return cell;
}

Partial::State DeviceCall::elementwise(const Wanted& wanted, const char* host) const {
  auto packed = work_.elementwise[wanted.index];
  std::array<const TensorView*, operand_count> views{};
  for (std::size_t operand = 0; operand < operand_count; ++operand) {
    auto& [view, offset, constant] = packed[operand];
    if (!view) continue;
    view->data = offset ? work_.plan.packed(host) + *offset : static_cast<const void*>(&constant);
    views[operand] = &*view;
  }
  if (work_.plan.replayed()) {
    const Shape& shape = views[0]->shape;
    const auto* cells = static_cast<const Cell*>(views[0]->data);
    proto::Grid grid{{shape.begin(), shape.end()},
                     {cells, cells + shape.element_count().value_or(0)}};
    if (std::ranges::any_of(grid.cells, has_bad_weight)) return proto::Spoiled{bad_weight_text};
    return grid;
  }
  try {
    return elementwise_on_cpu(wanted.head.reducer, {views[0], views[1], views[2]}).state;
  } catch (const InvalidData& error) {
    return proto::Spoiled{error.what()};
  }
}

void DeviceCall::add_result(const Wanted& wanted, Partial::State state) {
  Partial partial = wanted.head;
  partial.state = std::move(state);
  results_.text(name_of(wanted));
  proto::write_partial(results_, partial);
}

void DeviceCall::complete(const char* host) {
  results_.raw({work_.plan.packed(host), copied_bytes_});
  for (const Wanted& wanted : work_.values) {
    add_result(wanted, wanted.elementwise ? elementwise(wanted, host) : reduced(wanted, host));
  }
  become_ready();
}

void DeviceCall::complete_timer(double seconds) {
  add_result(work_.values.front(), Cell{.weight = 1, .value = seconds});
  become_ready();
}

void DeviceCall::fail(std::string reason) {
  failure_ = std::move(reason);
  results_.clear();
  for (const Wanted& wanted : work_.values) add_result(wanted, proto::Spoiled{failure_});
  become_ready();
}

void DeviceCall::become_ready() {
  interval_.reset();
  source_.reset();
  ready_.store(true, std::memory_order_release);
}

}  // namespace gatherd::tensor::gpu
