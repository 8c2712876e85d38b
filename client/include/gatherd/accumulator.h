#pragma once

#include <initializer_list>
#include <memory>
#include <span>

#include "gatherd/metric.h"

namespace gatherd {

namespace client {
class Accumulation;
}

/// Folds metrics locally, such as over the batches of an evaluation. `log` and `reduce` accept one
/// instead of metrics and leave it unchanged. Any thread may use it.
class Accumulator {
 public:
  explicit Accumulator();
  Accumulator(Accumulator&& other) noexcept;
  Accumulator& operator=(Accumulator&& other) noexcept;
  ~Accumulator();

  /// Does not wait for the GPU. If a value is unusable it throws, and adds none of them.
  /// While the tensors' stream captures a CUDA graph, it is each replay that adds what they hold.
  void add(std::span<const NamedMetric> metrics);
  void add(std::initializer_list<NamedMetric> metrics) { add(std::span(metrics)); }

  /// Forgets what was added, also by the replays queued so far. Later replays add again.
  void reset();

 private:
  friend struct detail::Access;
  std::unique_ptr<client::Accumulation> accumulation_;
};

/// What `log` and `reduce` accept: `{{"loss", 1.0}}`, `Metrics`, or an `Accumulator`. It only
/// refers to them, and so is for parameters alone.
class MetricsView {
 public:
  MetricsView(std::initializer_list<NamedMetric> metrics) : metrics_(metrics) {}
  MetricsView(const Metrics& metrics) : metrics_(metrics) {}
  MetricsView(const Accumulator& accumulator) : accumulator_(&accumulator) {}

 private:
  friend struct detail::Access;
  std::span<const NamedMetric> metrics_;
  const Accumulator* accumulator_ = nullptr;
};

}  // namespace gatherd
