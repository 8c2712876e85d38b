#include "client/cpp/capture.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/reduce/fold.h"
#include "core/wording.h"
#include "proto/call.h"
#include "proto/text.h"
#include "tensor/cpu/reduce.h"

namespace gatherd::client {
namespace {

using proto::Partial;
using proto::Reducer;
using tensor::Operands;

constexpr std::size_t bytes_per_cell = 24;

Partial without_data(Reducer reducer) {
  if (reducer == Reducer::stats) return {.reducer = reducer, .state = proto::Moments{}};
  return {.reducer = reducer, .state = proto::Cell{}};
}

/// The first operand that is on a device, or null if the host can do the work.
const TensorView* device_operand(const Operands& operands) {
  if (operands.value->shape.element_count() == 0) return nullptr;
  const TensorView* first = nullptr;
  for (const TensorView* view : operands.all()) {
    if (view == nullptr || view->device == cpu) continue;
    if (first == nullptr) first = view;
    if (view->device != first->device || view->stream != first->stream) {
      throw InvalidData("the value, weight and where must be on one device and one stream");
    }
  }
  for (const TensorView* view : operands.all()) {
    if (first != nullptr && view != nullptr && view->device == cpu &&
        view->shape.element_count() != 1) {
      throw InvalidData("of the value, weight and where, some are on the GPU and some on the CPU");
    }
  }
  return first;
}

/// Returns how many bytes an elementwise result takes.
std::size_t validate(const Measurement& measurement) {
  if (measurement.replicas < 1 || measurement.replicas > limits::world_size) {
    throw InvalidData(fmt::format("replicas is {}, and must be from 1 to {}", measurement.replicas,
                                  limits::world_size));
  }
  if (measurement.values.size() > 1 && measurement.where != nullptr) {
    throw InvalidData("where cannot apply to a list of tensors");
  }
  std::size_t count = 0;
  for (const TensorView& value : measurement.values) {
    const Operands operands{&value, measurement.weight, measurement.where};
    count = static_cast<std::size_t>(tensor::validate(operands));
    if (const TensorView* on_device = device_operand(operands)) {
      tensor::gpu::queue_for(on_device->device.index);
    }
  }
  if (!measurement.elementwise) return 0;
  if (count > limits::elementwise_cells) {
    throw InvalidData(fmt::format("an elementwise value has {} elements; the limit is {}", count,
                                  limits::elementwise_cells));
  }
  return (count * bytes_per_cell) + sizeof(Shape);
}

[[noreturn]] void throw_too_large(std::size_t max_bytes) {
  throw TooLarge("a call of log may carry at most " + core::size_text(max_bytes));
}

thread_local std::unique_ptr<Capture> spare_capture;

}  // namespace

void CapturedValues::clear() {
  if (bytes.capacity() > limits::mib) bytes = {};
  bytes.clear();
  pending.clear();
  most_bytes = 0;
}

void CapturedValues::append(const CapturedValues& other) {
  for (const auto& [offset, call] : other.pending) pending.push_back({bytes.size() + offset, call});
  bytes.raw(other.bytes.view());
  most_bytes += other.most_bytes;
}

bool CapturedValues::ready() const {
  return std::ranges::all_of(pending, [](const Pending& part) { return part.call->ready(); });
}

void CapturedValues::wait_until_ready(const KeepWaiting& keep_waiting) const {
  for (const Pending& part : pending) {
    tensor::gpu::queue_for(part.call->device()).wait(*part.call, keep_waiting);
  }
}

void CapturedValues::write_to(proto::Writer& out) const {
  std::size_t written = 0;
  for (const auto& [offset, call] : pending) {
    out.raw(bytes.view().substr(written, offset - written));
    out.raw(call->values());
    written = offset;
  }
  out.raw(bytes.view().substr(written));
}

void Capture::reset(std::size_t max_bytes) {
  values_.clear();
  unsubmitted_.clear();
  unsubmitted_values_ = keys_ = 0;
  max_bytes_ = max_bytes;
}

void Capture::check_key(std::string_view name, std::size_t bytes) const {
  try {
    proto::validate_name("the name", name);
    if (keys_ == limits::keys) {
      throw InvalidData(fmt::format("a call may have at most {} keys", limits::keys));
    }
    if (bytes > max_bytes_) throw_too_large(max_bytes_);
  } catch (const Error&) {
    rethrow_for_key(name);
  }
}

void Capture::add(std::string_view name, const Partial& partial) {
  const auto* grid = std::get_if<proto::Grid>(&partial.state);
  begin_key(name, grid != nullptr ? grid->cells.size() * bytes_per_cell : 0);
  values_.bytes.text(name);
  proto::write_partial(values_.bytes, partial);
}

void Capture::add(const CapturedValues& earlier) {
  if (values_.most_bytes + earlier.most_bytes > max_bytes_) throw_too_large(max_bytes_);
  values_.append(earlier);
}

void Capture::add(std::string_view name, const Measurement& measurement) {
  std::size_t value_bytes = 0;
  try {
    value_bytes = validate(measurement);
  } catch (const Error&) {
    rethrow_for_key(name);
  }
  begin_key(name, value_bytes);
  try {
    add_valid(name, measurement);
  } catch (const Error&) {
    rethrow_for_key(name);
  }
}

void Capture::add_valid(std::string_view name, const Measurement& measurement) {
  const Reducer reducer = measurement.reducer;
  const auto replicas = static_cast<std::uint32_t>(measurement.replicas);
  // What the host has. It is written even if absent, to keep the key's place in the order.
  Partial partial;
  if (measurement.values.empty() && !measurement.elementwise) partial = without_data(reducer);
  for (const TensorView& value : measurement.values) {
    const Operands operands{&value, measurement.weight, measurement.where};
    const TensorView* on_device = device_operand(operands);
    if (on_device == nullptr) {
      core::fold(partial, measurement.elementwise ? tensor::elementwise_on_cpu(reducer, operands)
                                                  : tensor::reduce_on_cpu(reducer, operands));
    } else if (measurement.elementwise) {
      call_on(*on_device).add_elementwise(name, reducer, replicas, operands);
    } else {
      call_on(*on_device).add_reduction(name, reducer, replicas, operands);
    }
  }
  partial.replicas = replicas;
  values_.bytes.text(name);
  proto::write_partial(values_.bytes, partial);
}

tensor::gpu::DeviceCall& Capture::call_on(const TensorView& view) {
  for (const auto& call : unsubmitted_) {
    if (call->device() == view.device.index && call->stream() == view.stream) return *call;
  }
  auto& queue = tensor::gpu::queue_for(view.device.index);
  return *unsubmitted_.emplace_back(queue.new_call(view.device.index, view.stream));
}

void Capture::submit(const KeepWaiting& keep_waiting) {
  std::exception_ptr failure;
  std::string failed_key;
  for (auto& call : unsubmitted_) {
    try {
      tensor::gpu::queue_for(call->device()).submit(call, keep_waiting);
      values_.pending.push_back({values_.bytes.size(), std::move(call)});
    } catch (const Error&) {
      unsubmitted_values_ += call->value_count();
      failure = std::current_exception();
      failed_key = call->first_name();
    }
  }
  unsubmitted_.clear();
  try {
    if (failure) std::rethrow_exception(failure);
  } catch (const Error&) {
    rethrow_for_key(failed_key);
  }
}

BorrowedCapture::BorrowedCapture(std::size_t max_bytes) : capture_(std::move(spare_capture)) {
  if (!capture_) capture_ = std::make_unique<Capture>();
  capture_->reset(max_bytes);
}

BorrowedCapture::~BorrowedCapture() {
  capture_->reset(0);
  spare_capture = std::move(capture_);
}

void rethrow_for_key(std::string_view name) {
  const auto message = [&](const Error& error) {
    return fmt::format("key {}: {}", quote(name), error.what());
  };
  try {
    throw;
  } catch (const UnsupportedType& error) {
    throw UnsupportedType(message(error));
  } catch (const tensor::gpu::Unavailable& error) {
    throw UnsupportedType(message(error) + ", so a GPU tensor cannot be read");
  } catch (const TooLarge& error) {
    throw TooLarge(message(error));
  } catch (const Timeout& error) {
    throw Timeout(message(error), error.ranks());
  } catch (const Error& error) {
    throw InvalidData(message(error));
  }
}

}  // namespace gatherd::client
