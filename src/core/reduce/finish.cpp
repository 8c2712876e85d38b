#include "core/reduce/finish.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/storage.h"
#include "core/reduce/sketch.h"

namespace gatherd::core {
namespace {

using proto::Finish;
using proto::Grid;

constexpr std::string_view suffix_of_layer = "/norm";

bool fits_int64(const Cell& cell) { return cell.integer >= INT64_MIN && cell.integer <= INT64_MAX; }

double final_real(const Cell& cell, const Partial& partial) {
  const double real = real_result(cell, partial.reducer);
  switch (partial.then) {
    case proto::Then::exp:
      return std::exp(real);
    case proto::Then::sqrt:
      return std::sqrt(real);
    case proto::Then::nothing:
      break;
  }
  return real;
}

template <class T, class Items, class Convert>
Array array_of(const Items& items, const Shape& shape, Convert convert) {
  Storage storage(items.size() * sizeof(T));
  std::ranges::transform(items, reinterpret_cast<T*>(storage.data()), convert);
  return {.dtype = dtype_of<T>(), .shape = shape, .data = std::move(storage).freeze()};
}

/// An element that had no data is 0 in a sum and NaN otherwise.
Array result_of(const Grid& grid, const Partial& partial) {
  const bool is_sum = partial.reducer == Reducer::sum;
  const bool has_gaps =
      !is_sum && std::ranges::any_of(grid.cells, [](const Cell& c) { return c.weight == 0; });
  if (partial.domain == Domain::real || has_gaps) {
    return array_of<double>(grid.cells, grid.shape(), [&](const Cell& cell) {
      if (cell.weight == 0) return is_sum ? 0 : std::nan("");
      return final_real(partial.domain == Domain::real ? cell : as_real(cell), partial);
    });
  }
  if (partial.domain == Domain::boolean && !is_sum) {
    return array_of<bool>(grid.cells, grid.shape(),
                          [](const Cell& cell) { return cell.integer != 0; });
  }
  return array_of<std::int64_t>(grid.cells, grid.shape(), [](const Cell& cell) {
    return cell.weight == 0 ? 0 : static_cast<std::int64_t>(cell.integer);
  });
}

/// As in a sum, it is a float only if the replicas were not alike, as under different masks.
Value counted_once(std::uint64_t count, std::uint32_t replicas) {
  if (count % replicas == 0) return static_cast<std::int64_t>(count / replicas);
  return static_cast<double>(count) / replicas;
}

double deviation_of(const Moments& moments) {
  return root_of(divided(moments.squared_deviations, static_cast<double>(moments.count)));
}

/// The norm, mean, deviation and largest magnitude of all elements, finite or not.
std::array<Value, 4> layer_values(const Moments& moments, std::uint32_t replicas) {
  const double nan = std::nan("");
  if (moments.nonfinite > 0) {
    const auto has = [&](std::uint8_t kind) { return (moments.nonfinite_kinds & kind) != 0; };
    if (has(Moments::has_nan)) return {nan, nan, nan, nan};
    const double sum = (has(Moments::has_infinity) ? HUGE_VAL : 0) -
                       (has(Moments::has_negative_infinity) ? HUGE_VAL : 0);
    return {HUGE_VAL, sum, nan, HUGE_VAL};
  }
  if (moments.count == 0) return {};
  const Squares squares = sum_of(moments.squared_deviations,
                                 square_of(moments.mean, static_cast<double>(moments.count)));
  return {root_of(divided(squares, replicas)), moments.mean, deviation_of(moments),
          std::max(std::fabs(moments.min), std::fabs(moments.max))};
}

Results stats_of(const Partial& partial) {
  const auto& moments = std::get<Moments>(partial.state);
  const auto if_any = [&](double real) { return moments.count > 0 ? Value(real) : Value(); };
  return {{"/count", counted_once(moments.count, partial.replicas)},
          {"/mean", if_any(moments.mean)},
          {"/std", if_any(deviation_of(moments))},
          {"/min", if_any(moments.min)},
          {"/max", if_any(moments.max)},
          {"/nonfinite", counted_once(moments.nonfinite, partial.replicas)}};
}

Results layer_of(const Partial& partial) {
  constexpr std::array<std::string_view, 4> suffixes = {suffix_of_layer, "/mean", "/std",
                                                        "/absmax"};
  const auto values = layer_values(std::get<Moments>(partial.state), partial.replicas);
  Results results;
  for (std::size_t i = 0; i < suffixes.size(); ++i) {
    if ((partial.omitted & (1U << i)) == 0) results.emplace_back(suffixes[i], values[i]);
  }
  return results;
}

Results quantiles_of(const Partial& partial) {
  const auto& sketch = std::get<Sketch>(partial.state);
  Results results;
  for (const double q : partial.q) {
    Value& result = results.emplace_back(suffix_of_quantile(q), none).second;
    if (sketch.entries.empty()) continue;
    const auto quantile = quantile_of(sketch, q, partial.replicas);
    if (!quantile) {
      throw InvalidData(
          fmt::format("its quantile {} lies beyond 3.4e38 or below 1e-38; scale the values", q));
    }
    result = *quantile;
  }
  return results;
}

Results bins_of(const Partial& partial) {
  const auto& sketch = std::get<Sketch>(partial.state);
  const std::uint32_t replicas = partial.replicas;
  Value edges;
  Value counts;
  if (!sketch.entries.empty()) {
    const Histogram histogram = histogram_of(sketch);
    const Shape shape = {histogram.counts.size()};
    edges = Array::of(histogram.edges);
    if (std::ranges::all_of(histogram.counts, [&](auto count) { return count % replicas == 0; })) {
      counts = array_of<std::int64_t>(histogram.counts, shape, [&](std::uint64_t count) {
        return static_cast<std::int64_t>(count / replicas);
      });
    } else {
      counts = array_of<double>(histogram.counts, shape, [&](std::uint64_t count) {
        return static_cast<double>(count) / replicas;
      });
    }
  }
  return {{"/edges", edges},
          {"/counts", counts},
          {"/nonfinite", counted_once(sketch.nonfinite, replicas)}};
}

}  // namespace

double real_result(const Cell& cell, Reducer reducer) {
  const proto::ReducerSpec& spec = spec_of(reducer);
  if (spec.fold == Fold::least || spec.fold == Fold::greatest) return cell.value;
  Cell result = cell;
  if (spec.finish == Finish::mean || spec.needs_each_rank()) divide(result, cell.weight);
  const double total = is_finite(result.value) ? result.value + result.residue : result.value;
  return spec.finish == Finish::root ? root_of(total) : total;
}

std::optional<Value> result_of(const Partial& partial) {
  if (!has_data(partial)) return none;
  if (partial.domain != Domain::real && !std::ranges::all_of(cells_of(partial), fits_int64)) {
    return std::nullopt;
  }
  if (const auto* grid = std::get_if<Grid>(&partial.state)) return result_of(*grid, partial);
  const Cell& cell = std::get<Cell>(partial.state);
  if (partial.domain == Domain::real) return final_real(cell, partial);
  if (partial.domain == Domain::boolean && partial.reducer != Reducer::sum) {
    return Value(cell.integer != 0);
  }
  return static_cast<std::int64_t>(cell.integer);
}

std::string_view stem_of(std::string_view key, Reducer reducer) {
  if (spec_of(reducer).finish == Finish::layer && key.ends_with(suffix_of_layer)) {
    key.remove_suffix(suffix_of_layer.size());
  }
  return key;
}

Results results_of(const Partial& partial) {
  switch (partial.spec().finish) {
    case Finish::value:
    case Finish::mean:
    case Finish::root:
    case Finish::rate:
    case Finish::timer:
      return {{"", result_of(partial).value_or(none)}};
    case Finish::stats:
      return stats_of(partial);
    case Finish::layer:
      return layer_of(partial);
    case Finish::quantiles:
      return quantiles_of(partial);
    case Finish::histogram:
      return bins_of(partial);
    case Finish::agreement:
    case Finish::text:
      break;
  }
  return {};
}

std::string suffix_of_quantile(double q) { return fmt::format("/p{:.12g}", 100 * q); }

}  // namespace gatherd::core
