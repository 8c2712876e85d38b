#include "core/reduce/fold.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "proto/storage.h"

namespace gatherd::core {
namespace {

using proto::Absent;
using proto::Grid;
using proto::Spoiled;

/// Works on const and non-const partials.
template <class AnyPartial>
auto cells_of(AnyPartial& partial) {
  using Span = std::span<std::remove_pointer_t<decltype(std::get_if<Cell>(&partial.state))>>;
  if (auto* cell = std::get_if<Cell>(&partial.state)) return Span(cell, 1);
  if (auto* grid = std::get_if<Grid>(&partial.state)) return Span(grid->cells);
  return Span();
}

Cell as_real(Cell cell) {
  const Int128 integer = saturated(cell.integer);
  cell.value = static_cast<double>(integer);
  cell.residue = static_cast<double>(integer - static_cast<Int128>(cell.value));
  return cell;
}

void promote(Partial& partial, Domain domain) {
  if (domain <= partial.domain) return;
  if (domain == Domain::real) {
    for (Cell& cell : cells_of(partial)) cell = as_real(cell);
  }
  partial.domain = domain;
}

/// Divides value and residue as one number, so that the mean of equal values is that value.
void divide(Cell& cell, double divisor) {
  const double quotient = cell.value / divisor;
  const double remainder = std::fma(-quotient, divisor, cell.value) + cell.residue;
  cell.value = quotient;
  cell.residue = is_finite(remainder) ? remainder / divisor : 0;
}

bool fits_int64(const Cell& cell) { return cell.integer >= INT64_MIN && cell.integer <= INT64_MAX; }

template <class T, class Convert>
Array array_of(const Grid& grid, Convert convert) {
  Storage storage(grid.cells.size() * sizeof(T));
  std::ranges::transform(grid.cells, reinterpret_cast<T*>(storage.data()), convert);
  return {.dtype = dtype_of<T>(), .shape = grid.shape(), .data = std::move(storage).freeze()};
}

/// An element that had no data is 0 in a sum and NaN otherwise.
Array result_of(const Grid& grid, Reducer reducer, Domain domain) {
  const bool has_gaps =
      reducer != Reducer::sum &&
      std::ranges::any_of(grid.cells, [](const Cell& c) { return c.weight == 0; });
  if (domain == Domain::real || has_gaps) {
    return array_of<double>(grid, [&](const Cell& cell) {
      if (cell.weight == 0) return reducer == Reducer::sum ? 0 : std::nan("");
      return real_result(domain == Domain::real ? cell : as_real(cell), reducer);
    });
  }
  if (domain == Domain::boolean && reducer != Reducer::sum) {
    return array_of<bool>(grid, [](const Cell& cell) { return cell.integer != 0; });
  }
  return array_of<std::int64_t>(grid, [](const Cell& cell) {
    return cell.weight == 0 ? 0 : static_cast<std::int64_t>(cell.integer);
  });
}

}  // namespace

Cell cell_of(Reducer reducer, double x, double weight) {
  if (weight == 0) return {};
  if (reducer != Reducer::norm && weight == 1) return {.weight = 1, .value = x};
  const double factor = reducer == Reducer::norm ? x : weight;
  const double product = x * factor;
  return {.weight = weight,
          .value = product,
          .residue = is_finite(product) ? std::fma(x, factor, -product) : 0};
}

bool has_data(const Partial& partial) {
  if (const auto* moments = std::get_if<Moments>(&partial.state)) {
    return moments->count > 0 || moments->nonfinite > 0;
  }
  return std::ranges::any_of(cells_of(partial), [](const Cell& cell) { return cell.weight > 0; });
}

bool has_nonfinite(const Partial& partial) {
  if (const auto* moments = std::get_if<Moments>(&partial.state)) return moments->nonfinite > 0;
  return std::ranges::any_of(cells_of(partial), [](const Cell& cell) {
    return cell.weight > 0 && !is_finite(cell.value);
  });
}

bool agree(const Partial& a, const Partial& b) {
  if (a.reducer != b.reducer || a.state.index() != b.state.index()) return false;
  const auto* grid = std::get_if<Grid>(&a.state);
  return grid == nullptr || grid->extents == std::get<Grid>(b.state).extents;
}

std::string reducer_text(const Partial& partial) {
  const auto* grid = std::get_if<Grid>(&partial.state);
  if (grid == nullptr) return std::string(name_of(partial.reducer));
  return fmt::format("elementwise {} of shape {}", name_of(partial.reducer),
                     to_string(grid->shape()));
}

void fold(Partial& into, Partial&& next) {
  if (std::holds_alternative<Absent>(next.state) || std::holds_alternative<Spoiled>(into.state)) {
    return;
  }
  if (std::holds_alternative<Absent>(into.state) || std::holds_alternative<Spoiled>(next.state)) {
    into = std::move(next);
  } else if (!agree(into, next)) {
    into.state = Spoiled{
        fmt::format("{} in one call and {} in another", reducer_text(into), reducer_text(next))};
  } else if (into.replicas != next.replicas) {
    into.state = Spoiled{
        fmt::format("replicas={} in one call and {} in another", into.replicas, next.replicas)};
  } else if (auto* moments = std::get_if<Moments>(&into.state)) {
    fold(*moments, std::get<Moments>(next.state));
  } else if (has_data(next)) {
    // An empty float tensor must not turn an integer sum into a real one.
    if (!has_data(into)) into.domain = next.domain;
    promote(into, next.domain);
    promote(next, into.domain);
    const auto cells = cells_of(into);
    const auto next_cells = cells_of(next);
    for (std::size_t i = 0; i < cells.size(); ++i) {
      fold(cells[i], next_cells[i], into.reducer, into.domain);
    }
  }
}

void divide_by_replicas(Partial& partial) {
  const std::uint32_t replicas = std::exchange(partial.replicas, 1);
  if (replicas == 1) return;
  const auto cells = cells_of(partial);
  if (std::ranges::any_of(cells, [&](const Cell& cell) { return cell.integer % replicas != 0; })) {
    promote(partial, Domain::real);
  }
  for (Cell& cell : cells) {
    cell.integer /= replicas;
    divide(cell, replicas);
  }
}

void divide_by_weight(Partial& partial) {
  for (Cell& cell : cells_of(partial)) {
    if (cell.weight > 0) divide(cell, std::exchange(cell.weight, 1));
  }
}

double real_result(const Cell& cell, Reducer reducer) {
  if (reducer == Reducer::min || reducer == Reducer::max) return cell.value;
  Cell result = cell;
  if (reducer == Reducer::mean || reducer == Reducer::timer) divide(result, cell.weight);
  const double total = is_finite(result.value) ? result.value + result.residue : result.value;
  return reducer == Reducer::norm ? std::sqrt(total) : total;
}

std::optional<Value> result_of(const Partial& partial) {
  if (!has_data(partial)) return none;
  if (partial.domain != Domain::real && !std::ranges::all_of(cells_of(partial), fits_int64)) {
    return std::nullopt;
  }
  if (const auto* grid = std::get_if<Grid>(&partial.state)) {
    return result_of(*grid, partial.reducer, partial.domain);
  }
  const Cell& cell = std::get<Cell>(partial.state);
  if (partial.domain == Domain::real) return real_result(cell, partial.reducer);
  if (partial.domain == Domain::boolean && partial.reducer != Reducer::sum) {
    return Value(cell.integer != 0);
  }
  return static_cast<std::int64_t>(cell.integer);
}

}  // namespace gatherd::core
