#pragma once

#include <concepts>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "gatherd/tensor_view.h"
#include "gatherd/value.h"

namespace gatherd {

namespace detail {
struct Access;
}

/// A number, a bool, a tensor, a list of tensors, or `none`. It refers to a tensor's memory and
/// does not own it.
class Operand {
 public:
  Operand() = default;
  Operand(None /*none*/) {}
  Operand(const TensorView& view) : held_(view) {}
  /// All their elements. As a weight or a mask, one tensor for each of the value's.
  Operand(std::vector<TensorView> tensors) : held_(std::move(tensors)) {}
  Operand(const Array& array) : held_(view_of(array)) {}
  Operand(const ElementRange auto& values) : held_(view_of(values)) {}

  template <Element T>
  Operand(T number) {
    Number& held = held_.emplace<Number>(Number{dtype_of<T>(), 0});
    std::memcpy(&held.bits, &number, sizeof(T));
  }

  /// Empty for `none` and for a list. The view of a number points into this object.
  [[nodiscard]] std::optional<TensorView> view() const {
    if (const auto* number = std::get_if<Number>(&held_)) {
      return TensorView{.data = &number->bits, .dtype = number->dtype};
    }
    const auto* tensor = std::get_if<TensorView>(&held_);
    return tensor != nullptr ? std::optional(*tensor) : std::nullopt;
  }

 private:
  friend struct detail::Access;

  struct Number {
    DType dtype;
    std::uint64_t bits;
  };

  std::variant<None, Number, TensorView, std::vector<TensorView>> held_;
};

// In all of these, `where` has the value's shape and selects the elements where it is not 0.
// `replicas = k` says that k ranks report this same value, so that it counts once. Without it,
// `norm` finds copies by their content, and under the others each rank's value counts.
// `elementwise` keeps the shape, and reduces each element across calls and ranks.

struct MeanOptions {
  /// Of the value's shape. Without it, each element counts 1.
  Operand weight{};
  Operand where{};
  bool elementwise = false;
  /// "exp" or "sqrt", for that function of the mean over all ranks.
  std::string then{};
};

struct SumOptions {
  Operand where{};
  std::optional<std::int64_t> replicas{};
  bool elementwise = false;
};

struct ExtremeOptions {
  Operand where{};
  bool elementwise = false;
};

struct NormOptions {
  Operand where{};
  std::optional<std::int64_t> replicas{};
};

struct StatsOptions {
  Operand where{};
  std::optional<std::int64_t> replicas{};
};

struct QuantilesOptions {
  /// Each from 0 to 1.
  std::vector<double> q = {0.5, 0.9, 0.99};
  Operand where{};
  std::optional<std::int64_t> replicas{};
};

struct HistogramOptions {
  Operand where{};
  std::optional<std::int64_t> replicas{};
};

struct RateOptions {
  std::optional<std::int64_t> replicas{};
};

namespace detail {

struct MetricFields {
  /// As on the wire.
  std::uint8_t reducer = 0;
  Operand value{};
  Operand weight{};
  Operand where{};
  std::optional<std::int64_t> replicas{};
  bool elementwise = false;
  bool bare = false;
  std::string then{};
  std::vector<double> q{};
  /// For `text`, instead of `value`.
  std::string text{};
};

}  // namespace detail

/// A value and how to reduce it. A bare value means `mean`.
class Metric {
 public:
  template <std::convertible_to<Operand> T>
  Metric(const T& value) : fields_{.value = value, .bare = true} {}

 private:
  friend struct detail::Access;
  explicit Metric(detail::MetricFields fields) : fields_(std::move(fields)) {}

  detail::MetricFields fields_;
};

using NamedMetric = std::pair<std::string, Metric>;
using Metrics = std::vector<NamedMetric>;

/// The weighted mean over all elements of all ranks.
Metric mean(const Operand& x, const MeanOptions& options = {});
/// Exact for integers and bools.
Metric sum(const Operand& x, const SumOptions& options = {});
/// On bools, the vote "all".
Metric min(const Operand& x, const ExtremeOptions& options = {});
/// On bools, the vote "any".
Metric max(const Operand& x, const ExtremeOptions& options = {});
/// The L2 norm.
Metric norm(const Operand& x, const NormOptions& options = {});
Metric norm(std::vector<TensorView> tensors, const NormOptions& options = {});
/// `KEY/count`, `/mean`, `/std`, `/min` and `/max` of the finite elements, and `/nonfinite`.
Metric stats(const Operand& x, const StatsOptions& options = {});
/// Per second: the ranks' total count over the time that the job took for the step.
Metric rate(const Operand& count, const RateOptions& options = {});
/// `KEY/p50` and so on: the finite element of that rank, within 0.4%.
Metric quantiles(const Operand& x, const QuantilesOptions& options = {});
/// `KEY/edges` and `/counts` of at most 64 bins that span the finite elements, and `/nonfinite`.
Metric histogram(const Operand& x, const HistogramOptions& options = {});
/// Whether all ranks that report the key hold the same bits. The row names those that differ.
Metric same(const Operand& x);
/// The lowest rank's string, of up to 64 KiB of UTF-8, for the row's `text`.
Metric text(std::string string);

}  // namespace gatherd
