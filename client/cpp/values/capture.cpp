#include "client/cpp/values/capture.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/secrets.h"
#include "base/text.h"
#include "core/reduce/fold.h"
#include "core/wording.h"
#include "proto/call.h"
#include "tensor/cpu/reduce.h"

namespace gatherd::client {
namespace {

using proto::Partial;
using proto::Reducer;

/// At least what its state and options take on the wire, beyond what every partial may.
std::size_t variable_bytes(const Partial& partial) {
  // A cell has half its size there, and a sketch's entry less.
  const bool shrinks = std::holds_alternative<proto::Grid>(partial.state) ||
                       std::holds_alternative<proto::Sketch>(partial.state);
  return (heap_bytes(partial) / (shrinks ? 2 : 1)) + (partial.q.size() * sizeof(double));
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

void CapturedValues::redact_texts() {
  proto::Writer safe(bytes.size());
  std::size_t copied = 0;
  const auto copy_up_to = [&](std::size_t end) {
    for (proto::Reader in(bytes.view().substr(copied, end - copied)); !in.done();) {
      const std::string_view name = in.trusted_text();
      const std::string_view encoded = proto::skip_partial(in);
      safe.text(name);
      proto::Reader one(encoded);
      Partial partial = proto::read_partial(one);
      if (auto* held = std::get_if<proto::Text>(&partial.state)) {
        held->text = clip(redacted(held->text, name), limits::logged_text_bytes);
        proto::write_partial(safe, partial);
      } else {
        safe.raw(encoded);
      }
    }
    copied = end;
  };
  for (Pending& part : pending) {
    copy_up_to(part.offset);
    part.offset = safe.size();
  }
  copy_up_to(bytes.size());
  most_bytes += safe.size() - std::min(safe.size(), bytes.size());
  bytes = std::move(safe);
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

void CapturedValues::write_host_keys_to(proto::Writer& out) const {
  thread_local std::vector<std::string_view> on_devices;
  on_devices.clear();
  for (const Pending& part : pending) part.call->append_names_to(on_devices);
  std::ranges::sort(on_devices);
  for (proto::Reader in(bytes.view()); !in.done();) {
    const std::string_view name = in.trusted_text();
    const std::string_view partial = proto::skip_partial(in);
    if (std::ranges::binary_search(on_devices, name)) continue;
    out.text(name);
    out.raw(partial);
  }
}

void Capture::reset(std::size_t max_bytes) {
  values_.clear();
  unsubmitted_.clear();
  submitted_.clear();
  replayed_.clear();
  may_replay_ = may_have_rates_ = may_have_texts_ = false;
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

void Capture::reserve(std::size_t bytes) {
  if (values_.most_bytes + bytes > max_bytes_) throw_too_large(max_bytes_);
  values_.most_bytes += bytes;
}

void Capture::write(std::string_view name, const Partial& partial) {
  may_have_rates_ = may_have_rates_ || partial.reducer == Reducer::rate;
  may_have_texts_ = may_have_texts_ || partial.reducer == Reducer::text;
  values_.bytes.text(name);
  proto::write_partial(values_.bytes, partial);
}

void Capture::add(std::string_view name, const Partial& partial) {
  begin_key(name, variable_bytes(partial));
  // The key was counted with its plain part.
  if (partial.share.layout != 0 || partial.reading.source != 0) --keys_;
  write(name, partial);
}

void Capture::add_text(std::string_view name, std::string_view text) {
  try {
    if (text.size() > limits::logged_text_bytes) {
      throw InvalidData(fmt::format("the text has {} bytes; the limit is {}", text.size(),
                                    core::size_text(limits::logged_text_bytes)));
    }
    if (!is_utf8(text)) throw InvalidData("the text is not UTF-8");
  } catch (const Error&) {
    rethrow_for_key(name);
  }
  add(name, Partial{.reducer = Reducer::text, .state = proto::Text{std::string(text)}});
}

void Capture::add(const CapturedValues& earlier) {
  if (values_.most_bytes + earlier.most_bytes > max_bytes_) throw_too_large(max_bytes_);
  may_have_rates_ = may_have_texts_ = true;
  values_.append(earlier);
}

void Capture::add(const Replayed& replayed) {
  reserve(replayed.most_bytes);
  auto& queue = tensor::gpu::queue_for(replayed.call->call().device());
  unsubmitted_.push_back(queue.new_call(replayed.call));
}

void Capture::add(std::string_view name, const Measurement& measurement) {
  Partial head;
  std::size_t value_bytes = 0;
  try {
    head = head_of(measurement);
    value_bytes = validate_pieces(measurement) + variable_bytes(head);
  } catch (const Error&) {
    rethrow_for_key(name);
  }
  begin_key(name, value_bytes);
  try {
    add_valid(name, measurement, head);
  } catch (const Error&) {
    rethrow_for_key(name);
  }
}

void Capture::add_valid(std::string_view name, const Measurement& measurement, Partial& head) {
  const Reducer reducer = measurement.reducer;
  const auto with_head = [&](Partial partial) {
    Partial whole = head;
    whole.domain = partial.domain;
    whole.state = std::move(partial.state);
    return whole;
  };
  // What the host has. It is written even if absent, to keep the key's place in the order.
  core::RankValue on_host;
  if (measurement.pieces.empty() && !measurement.elementwise) {
    on_host.add(with_head({.state = empty_state(head.spec().fold)}));
  }
  bool has_device_work = false;
  std::optional<proto::Contents> contents;
  for (const Piece& piece : measurement.pieces) {
    head.share = measurement.share_of(piece);
    if (piece.reduced != nullptr) {
      on_host.add(with_head(*piece.reduced));
    } else if (const TensorView* on_device = device_operand(piece.operands)) {
      // Opening its call is all that can fail, and must do so before any piece is added.
      call_on(*on_device);
      has_device_work = true;
    } else if (head.share == proto::by_content) {
      if (!contents) contents.emplace().reserve(measurement.pieces.size());
      const core::PrintedSquares printed = tensor::printed_squares_on_cpu(piece.operands);
      if (printed.cell.weight > 0) contents->push_back(printed.content());
    } else {
      on_host.add(with_head(measurement.elementwise
                                ? tensor::elementwise_on_cpu(reducer, piece.operands)
                                : tensor::reduce_on_cpu(reducer, piece.operands, piece.position)));
    }
  }
  if (contents) {
    head.share = proto::by_content;
    on_host.add(with_head({.state = std::move(*contents)}));
  }
  std::size_t more_bytes = on_host.shares.size() * (name.size() + bytes_per_partial);
  if (head.spec().fold == proto::Fold::sketch) {
    on_host.for_each([&](const Partial& partial) { more_bytes += variable_bytes(partial); });
  }
  reserve(more_bytes);
  on_host.for_each([&](const Partial& partial) { write(name, partial); });
  if (!has_device_work) return;

  for (const Piece& piece : measurement.pieces) {
    const TensorView* on_device =
        piece.reduced == nullptr ? device_operand(piece.operands) : nullptr;
    if (on_device == nullptr) continue;
    head.share = measurement.share_of(piece);
    if (measurement.elementwise) {
      call_on(*on_device).add_elementwise(name, head, piece.operands);
    } else {
      call_on(*on_device).add_reduction(name, head, piece.operands, piece.position);
    }
  }
}

tensor::gpu::DeviceCall& Capture::call_on(const TensorView& view) {
  void* stream = tensor::gpu::canonical_stream(view.stream);
  for (const auto& call : unsubmitted_) {
    if (call->device() == view.device.index && call->stream() == stream) return *call;
  }
  auto& queue = tensor::gpu::queue_for(view.device.index);
  return *unsubmitted_.emplace_back(
      queue.new_call(stream, may_replay_ && queue.is_capturing(stream)));
}

void Capture::require_all_replayed() const {
  const auto refuse = [](std::string_view name) {
    throw InvalidData(fmt::format(
        "key {}: a CUDA graph is being captured, and only tensors on its stream are added at each "
        "replay; make this value such a tensor, or add it outside the graph",
        quote(name)));
  };
  for (proto::Reader in(values_.bytes.view()); !in.done();) {
    const std::string_view name = in.trusted_text();
    if (core::has_data(proto::read_partial(in))) refuse(name);
  }
  for (const auto& call : unsubmitted_) {
    if (!call->is_for_graph()) refuse(call->first_name());
  }
}

void Capture::submit(const KeepWaiting& keep_waiting) {
  std::erase_if(unsubmitted_, [](const auto& call) { return call->value_count() == 0; });
  if (std::ranges::any_of(unsubmitted_, &tensor::gpu::DeviceCall::is_for_graph))
    require_all_replayed();
  std::exception_ptr failure;
  std::string failed_key;
  for (auto& call : unsubmitted_) {
    try {
      auto& queue = tensor::gpu::queue_for(call->device());
      if (call->is_for_graph()) {
        replayed_.push_back({queue.capture(call), values_.most_bytes});
        continue;
      }
      queue.submit(call, keep_waiting);
      submitted_.push_back(call);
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
