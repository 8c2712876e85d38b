#include "client/cpp/values/measurement.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "base/text.h"
#include "core/reduce/finish.h"
#include "proto/wire_limits.h"
#include "tensor/cuda/devices.h"

namespace gatherd::client {
namespace {

/// A 0.9 that was kept in float32 is still named, and compared, as 0.9.
double as_written(double level) {
  const auto narrow = static_cast<float>(level);
  if (static_cast<double>(narrow) != level) return level;
  const std::string digits = fmt::format("{}", narrow);
  std::from_chars(digits.data(), digits.data() + digits.size(), level);
  return level;
}

std::vector<double> rising_levels(std::span<const double> q) {
  if (q.empty() || q.size() > limits::quantiles) {
    throw InvalidData(
        fmt::format("q has {} numbers, and must have from 1 to {}", q.size(), limits::quantiles));
  }
  std::vector<double> levels;
  for (const double level : q) {
    if (core::is_nan(level) || level < 0 || level > 1) {
      throw InvalidData(fmt::format("q has {}, and must be from 0 to 1", level));
    }
    levels.push_back(as_written(level + 0.0));
  }
  std::ranges::sort(levels);
  levels.erase(std::ranges::unique(levels, {}, core::suffix_of_quantile).begin(), levels.end());
  return levels;
}

}  // namespace

proto::Partial head_of(const Measurement& measurement) {
  const std::int64_t replicas = measurement.replicas.value_or(1);
  if (replicas < 1 || replicas > limits::world_size) {
    throw InvalidData(
        fmt::format("replicas is {}, and must be from 1 to {}", replicas, limits::world_size));
  }
  const auto* then = std::ranges::find(proto::then_names, measurement.then);
  if (then == proto::then_names.end()) {
    throw InvalidData(
        fmt::format(R"(then is {}, and must be "exp" or "sqrt")", quote(measurement.then)));
  }
  proto::Partial head{.reducer = measurement.reducer,
                      .replicas = static_cast<std::uint32_t>(replicas),
                      .then = static_cast<proto::Then>(then - proto::then_names.begin()),
                      .omitted = measurement.omitted,
                      .reading = measurement.reading};
  if (head.spec().options.has(proto::Option::q)) head.q = rising_levels(measurement.q);
  return head;
}

const TensorView* device_operand(const tensor::Operands& operands) {
  using tensor::gpu::canonical_stream;
  if (operands.value->shape.element_count() == 0) return nullptr;
  const TensorView* first = nullptr;
  for (const TensorView* view : operands.all()) {
    if (view == nullptr || view->device == cpu) continue;
    if (first == nullptr) first = view;
    if (view->device != first->device ||
        canonical_stream(view->stream) != canonical_stream(first->stream)) {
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

std::size_t validate_pieces(const Measurement& measurement) {
  constexpr std::size_t bytes_per_cell = 24;
  constexpr std::size_t bytes_per_bin = 6;
  const bool is_sketch = spec_of(measurement.reducer).fold == proto::Fold::sketch;
  std::size_t bytes = 0;
  std::size_t bins = 0;
  std::size_t by_content = 0;
  for (const Piece& piece : measurement.pieces) {
    if (measurement.share_of(piece) == proto::by_content) ++by_content;
    if (piece.reduced != nullptr) continue;
    const auto count = static_cast<std::size_t>(tensor::validate(piece.operands));
    if (const TensorView* on_device = device_operand(piece.operands)) {
      tensor::gpu::queue_for(on_device->device.index);
      if (is_sketch) bins = std::min(bins + count, core::bin_count);
    }
    if (!measurement.elementwise) continue;
    if (count > limits::elementwise_cells) {
      throw InvalidData(fmt::format("an elementwise value has {} elements; the limit is {}", count,
                                    limits::elementwise_cells));
    }
    bytes += (count * bytes_per_cell) + sizeof(Shape);
  }
  if (by_content > limits::tensors_by_content) {
    throw InvalidData(fmt::format("a norm with no replicas may have at most {} tensors",
                                  limits::tensors_by_content));
  }
  return bytes + (bins * bytes_per_bin) + (by_content * sizeof(proto::Content));
}

}  // namespace gatherd::client
