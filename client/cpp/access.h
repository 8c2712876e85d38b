#pragma once

#include "client/cpp/collectives/request.h"
#include "client/cpp/values/accumulation.h"
#include "gatherd/worker.h"

namespace gatherd::detail {

/// The way into the public classes, which keep their insides out of users' reach.
struct Access {
  static Metric metric(MetricFields fields) { return Metric(std::move(fields)); }
  static const MetricFields& fields(const Metric& metric) { return metric.fields_; }
  /// Empty unless it is one double.
  static std::optional<double> real(const Operand& operand) {
    const auto* number = std::get_if<Operand::Number>(&operand.held_);
    if (number == nullptr || number->dtype != DType::f64) return std::nullopt;
    return std::bit_cast<double>(number->bits);
  }

  /// Null unless it is a list.
  static const std::vector<TensorView>* list(const Operand& operand) {
    return std::get_if<std::vector<TensorView>>(&operand.held_);
  }

  static std::span<const NamedMetric> metrics(const MetricsView& view) { return view.metrics_; }
  static client::Accumulation* accumulation(const MetricsView& view) {
    return view.accumulator_ != nullptr ? view.accumulator_->accumulation_.get() : nullptr;
  }

  static client::Session& session(const Worker& worker) { return *worker.session(); }

  static Group group(std::shared_ptr<const client::Members> members) {
    return Group(std::move(members));
  }
  static std::shared_ptr<const client::Members> members(const std::optional<Group>& group) {
    return group ? group->members_ : nullptr;
  }

  template <class Result>
  static Handle<Result> handle(std::shared_ptr<client::PendingRound> round,
                               Result (*convert)(const Value&)) {
    return {std::move(round), convert};
  }
};

/// Adds one metric. A bare value is reduced `elementwise` if asked.
void capture_metric(client::Capture& capture, const NamedMetric& metric, bool elementwise = false);

}  // namespace gatherd::detail
