#include "client/cpp/access.h"

namespace gatherd {
namespace {

using detail::Access;
using proto::Reducer;

Metric make(Reducer reducer, detail::MetricFields fields) {
  fields.reducer = static_cast<std::uint8_t>(reducer);
  return Access::metric(std::move(fields));
}

}  // namespace

Metric mean(const Operand& x, const MeanOptions& options) {
  return make(Reducer::mean, {.value = x,
                              .weight = options.weight,
                              .where = options.where,
                              .elementwise = options.elementwise});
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
  return make(
      Reducer::norm,
      {.where = options.where, .replicas = options.replicas, .tensors = std::move(tensors)});
}

Metric stats(const Operand& x, const StatsOptions& options) {
  return make(Reducer::stats, {.value = x, .where = options.where});
}

Metric rate(const Operand& count, const RateOptions& options) {
  return make(Reducer::rate, {.value = count, .replicas = options.replicas});
}

void detail::capture_metric(client::Capture& capture, const NamedMetric& metric, bool elementwise) {
  const MetricFields& fields = Access::fields(metric.second);
  if (const auto real = Access::real(fields.value); real && fields.bare && !elementwise)
    return capture.add_number(metric.first, *real);
  const auto value = fields.value.view();
  if (fields.bare && !value) return capture.add(metric.first, proto::Partial{});
  const auto weight = fields.weight.view();
  const auto where = fields.where.view();
  capture.add(metric.first, client::Measurement{
                                .reducer = static_cast<Reducer>(fields.reducer),
                                .values = value ? std::span(&*value, 1) : std::span(fields.tensors),
                                .weight = weight ? &*weight : nullptr,
                                .where = where ? &*where : nullptr,
                                .replicas = fields.replicas,
                                .elementwise = fields.elementwise || (fields.bare && elementwise)});
}

Accumulator::Accumulator() : accumulation_(std::make_unique<client::Accumulation>()) {}
Accumulator::Accumulator(Accumulator&& other) noexcept = default;
Accumulator& Accumulator::operator=(Accumulator&& other) noexcept = default;
Accumulator::~Accumulator() = default;

void Accumulator::add(std::span<const NamedMetric> metrics) {
  const client::BorrowedCapture capture;
  for (const NamedMetric& metric : metrics) detail::capture_metric(*capture, metric);
  if (capture->has_device_work()) capture->submit(client::default_gpu_wait(nullptr));
  accumulation_->add(capture->values());
}

void Accumulator::reset() { accumulation_->clear(); }

}  // namespace gatherd
