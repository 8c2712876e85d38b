#include <fmt/format.h>

#include "client/cpp/access.h"

namespace gatherd {
namespace {

using detail::Access;
using proto::Reducer;

Metric make(Reducer reducer, detail::MetricFields fields) {
  fields.reducer = static_cast<std::uint8_t>(reducer);
  return Access::metric(std::move(fields));
}

/// A weight or a mask: none, one for every tensor of a list, or one that serves them all.
class PerTensor {
 public:
  PerTensor(const Operand& operand, std::size_t tensors)
      : single_(operand.view()), list_(Access::list(operand)) {
    if (list_ != nullptr ? list_->size() != tensors
                         : tensors > 1 && single_ && !single_->shape.empty()) {
      throw InvalidData(
          fmt::format("weight and where must be lists of {} tensors, as the value is", tensors));
    }
  }

  [[nodiscard]] const TensorView* at(std::size_t index) const {
    if (list_ != nullptr) return &(*list_)[index];
    return single_ ? &*single_ : nullptr;
  }

 private:
  std::optional<TensorView> single_;
  const std::vector<TensorView>* list_;
};

}  // namespace

Metric mean(const Operand& x, const MeanOptions& options) {
  return make(Reducer::mean, {.value = x,
                              .weight = options.weight,
                              .where = options.where,
                              .elementwise = options.elementwise,
                              .then = options.then});
}

Metric sum(const Operand& x, const SumOptions& options) {
  return make(Reducer::sum, {.value = x,
                             .where = options.where,
                             .replicas = options.replicas,
                             .elementwise = options.elementwise});
}

Metric min(const Operand& x, const ExtremeOptions& options) {
  return make(Reducer::min,
              {.value = x, .where = options.where, .elementwise = options.elementwise});
}

Metric max(const Operand& x, const ExtremeOptions& options) {
  return make(Reducer::max,
              {.value = x, .where = options.where, .elementwise = options.elementwise});
}

Metric norm(const Operand& x, const NormOptions& options) {
  return make(Reducer::norm, {.value = x, .where = options.where, .replicas = options.replicas});
}

Metric norm(std::vector<TensorView> tensors, const NormOptions& options) {
  return norm(Operand(std::move(tensors)), options);
}

Metric stats(const Operand& x, const StatsOptions& options) {
  return make(Reducer::stats, {.value = x, .where = options.where, .replicas = options.replicas});
}

Metric rate(const Operand& count, const RateOptions& options) {
  return make(Reducer::rate, {.value = count, .replicas = options.replicas});
}

Metric quantiles(const Operand& x, const QuantilesOptions& options) {
  return make(Reducer::quantiles,
              {.value = x, .where = options.where, .replicas = options.replicas, .q = options.q});
}

Metric histogram(const Operand& x, const HistogramOptions& options) {
  return make(Reducer::histogram,
              {.value = x, .where = options.where, .replicas = options.replicas});
}

Metric same(const Operand& x) { return make(Reducer::same, {.value = x}); }

Metric text(std::string string) { return make(Reducer::text, {.text = std::move(string)}); }

void detail::capture_metric(client::Capture& capture, const NamedMetric& metric, bool elementwise) {
  const std::string& name = metric.first;
  const MetricFields& fields = Access::fields(metric.second);
  if (const auto real = Access::real(fields.value); real && fields.bare && !elementwise)
    return capture.add_number(name, *real);
  const auto reducer = static_cast<Reducer>(fields.reducer);
  if (spec_of(reducer).fold == proto::Fold::text) return capture.add_text(name, fields.text);
  const auto single = fields.value.view();
  const auto* list = Access::list(fields.value);
  if (fields.bare && !single && list == nullptr) return capture.add(name, proto::Partial{});
  std::span<const TensorView> values;
  if (single) values = {&*single, 1};
  if (list != nullptr) values = *list;
  client::Measurement measurement{.reducer = reducer,
                                  .replicas = fields.replicas,
                                  .elementwise = fields.elementwise || (fields.bare && elementwise),
                                  .then = fields.then,
                                  .q = fields.q};
  std::optional<PerTensor> weight;
  std::optional<PerTensor> where;
  try {
    if (list != nullptr && measurement.elementwise)
      throw InvalidData("elementwise takes one tensor, not a list");
    weight.emplace(fields.weight, values.size());
    where.emplace(fields.where, values.size());
  } catch (const Error&) {
    client::rethrow_for_key(name);
  }
  // A single tensor allocates nothing.
  client::Piece only;
  std::vector<client::Piece> many(values.size() == 1 ? 0 : values.size());
  const std::span<client::Piece> pieces =
      values.size() == 1 ? std::span(&only, 1) : std::span(many);
  std::uint64_t position = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    pieces[i] = {.operands = {&values[i], weight->at(i), where->at(i)}, .position = position};
    position += static_cast<std::uint64_t>(values[i].shape.element_count().value_or(0));
  }
  measurement.pieces = pieces;
  capture.add(name, measurement);
}

Accumulator::Accumulator() : accumulation_(std::make_unique<client::Accumulation>()) {}
Accumulator::Accumulator(Accumulator&& other) noexcept = default;
Accumulator& Accumulator::operator=(Accumulator&& other) noexcept = default;
Accumulator::~Accumulator() = default;

void Accumulator::add(std::span<const NamedMetric> metrics) {
  const client::BorrowedCapture capture;
  capture->allow_replay();
  for (const NamedMetric& metric : metrics) detail::capture_metric(*capture, metric);
  if (capture->has_device_work()) capture->submit(client::default_gpu_wait(nullptr));
  accumulation_->add(*capture);
}

void Accumulator::reset() { accumulation_->clear(); }

}  // namespace gatherd
