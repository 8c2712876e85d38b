#include "tensor/cuda/device_call.h"

#include <bit>
#include <cstring>

#include "tensor/cpu/reduce.h"

namespace gatherd::tensor::gpu {

void DeviceCall::reset(int device, void* stream) {
  constexpr std::size_t most_kept_bytes = 65536;
  device_ = device;
  stream_ = stream;
  plan_.clear();
  names_.clear();
  values_.clear();
  elementwise_.clear();
  copied_bytes_ = 0;
  if (results_.capacity() > most_kept_bytes) results_ = {};
  results_.clear();
  failure_.clear();
  ready_.store(false, std::memory_order_relaxed);
}

DeviceCall::Wanted& DeviceCall::add_wanted(std::string_view name, Reducer reducer,
                                           std::uint32_t replicas, DType dtype) {
  const std::size_t offset = names_.size();
  names_ += name;
  return values_.emplace_back(
      Wanted{offset, name.size(), reducer, domain_of(reducer, dtype), replicas, false, 0});
}

void DeviceCall::add_reduction(std::string_view name, Reducer reducer, std::uint32_t replicas,
                               const Operands& operands) {
  const DType dtype = operands.value->dtype;
  const Wanted* last = values_.empty() ? nullptr : &values_.back();
  if (last == nullptr || last->elementwise || last->reducer != reducer ||
      last->domain != domain_of(reducer, dtype) || last->replicas != replicas ||
      name_of(*last) != name) {
    Wanted& wanted = add_wanted(name, reducer, replicas, dtype);
    wanted.index = plan_.begin_output(reducer, wanted.domain);
  }
  plan_.add_reduction(operands);
}

void DeviceCall::add_elementwise(std::string_view name, Reducer reducer, std::uint32_t replicas,
                                 const Operands& operands) {
  Wanted& wanted = add_wanted(name, reducer, replicas, operands.value->dtype);
  wanted.elementwise = true;
  wanted.index = elementwise_.size();
  auto& packed = elementwise_.emplace_back();
  for (std::size_t operand = 0; operand < operand_count; ++operand) {
    const TensorView* view = operands.all()[operand];
    if (view == nullptr) continue;
    packed[operand].view = TensorView{.dtype = view->dtype, .shape = view->shape};
    if (view->device == cpu) {
      std::memcpy(&packed[operand].constant, view->data, size_of(view->dtype));
    } else {
      packed[operand].offset = plan_.add_pack(*view, 0, view->shape.element_count().value_or(0));
    }
  }
}

void DeviceCall::add_copy(const TensorView& view, std::int64_t first, std::int64_t count) {
  plan_.add_pack(view, first, count);
  copied_bytes_ = static_cast<std::size_t>(count) * size_of(view.dtype);
}

proto::Partial DeviceCall::reduced(const Wanted& wanted, const char* host) const {
  const State state = plan_.result(host, static_cast<std::uint32_t>(wanted.index));
  proto::Partial partial{.reducer = wanted.reducer, .domain = wanted.domain};
  if (wanted.reducer == Reducer::stats) {
    partial.state = std::bit_cast<Moments>(state);
  } else if (const auto cell = std::bit_cast<Cell>(state); core::is_nan(cell.weight)) {
    partial.state = proto::Spoiled{bad_weight_text};
  } else {
    partial.state = cell;
  }
  return partial;
}

proto::Partial DeviceCall::elementwise(const Wanted& wanted, const char* host) const {
  auto packed = elementwise_[wanted.index];
  std::array<const TensorView*, operand_count> views{};
  for (std::size_t operand = 0; operand < operand_count; ++operand) {
    auto& [view, offset, constant] = packed[operand];
    if (!view) continue;
    view->data = offset ? plan_.packed(host) + *offset : static_cast<const void*>(&constant);
    views[operand] = &*view;
  }
  try {
    return elementwise_on_cpu(wanted.reducer, {views[0], views[1], views[2]});
  } catch (const InvalidData& error) {
    return {.state = proto::Spoiled{error.what()}};
  }
}

void DeviceCall::complete(const char* host) {
  results_.raw({plan_.packed(host), copied_bytes_});
  for (const Wanted& wanted : values_) {
    proto::Partial partial = wanted.elementwise ? elementwise(wanted, host) : reduced(wanted, host);
    partial.replicas = wanted.replicas;
    results_.text(name_of(wanted));
    proto::write_partial(results_, partial);
  }
  ready_.store(true, std::memory_order_release);
}

void DeviceCall::fail(std::string reason) {
  failure_ = std::move(reason);
  results_.clear();
  for (const Wanted& wanted : values_) {
    results_.text(name_of(wanted));
    proto::write_partial(results_, {.state = proto::Spoiled{failure_}});
  }
  ready_.store(true, std::memory_order_release);
}

}  // namespace gatherd::tensor::gpu
