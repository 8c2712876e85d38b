#include "core/reduce/totals.h"

#include "base/overloaded.h"
#include "core/reduce/sketch.h"

namespace gatherd::core {
namespace {

/// Of two NaNs or two zeros, it does not matter which came first.
double extreme_of(double a, double b, Fold how) {
  if (is_nan(a) || is_nan(b)) return std::nan("");
  const bool a_is_less = a < b || (a == b && std::signbit(a));
  return a_is_less == (how == Fold::least) ? a : b;
}

}  // namespace

void CellTotal::add_other(const Cell& cell, Fold how, Domain domain) {
  if (domain == Domain::real) return add_extreme(cell.value, how);
  // No tensor sums to this much, and a billion that do not still fit.
  constexpr Int128 largest = Int128{1} << 96U;
  has_overflowed_ = has_overflowed_ || cell.integer > largest || cell.integer < -largest;
  add_integer(std::clamp(cell.integer, -largest, largest), how);
}

void CellTotal::add_integer(Int128 integer, Fold how) {
  const bool is_first = !std::exchange(has_integer_, true);
  if (how == Fold::total) {
    integer_ = saturated(integer_ + integer);
  } else if (is_first || (integer < integer_) == (how == Fold::least)) {
    integer_ = integer;
  }
}

void CellTotal::add_extreme(double real, Fold how) {
  extreme_ = extreme_of(std::exchange(has_extreme_, true) ? extreme_ : real, real, how);
}

Cell CellTotal::cell(Fold how, Domain domain) const {
  const double weight = weight_.rounded().value;
  const Cell whole{.weight = weight,
                   .integer = has_overflowed_ && how == Fold::total ? integer_ceiling : integer_};
  if (domain != Domain::real) return whole;
  if (how == Fold::least || how == Fold::greatest) {
    if (!has_integer_) return {.weight = weight, .value = extreme_};
    const double real = as_real(whole).value;
    return {.weight = weight, .value = has_extreme_ ? extreme_of(extreme_, real, how) : real};
  }
  Cell result = how == Fold::squares ? sum_.rounded_squares() : sum_.rounded();
  if (has_integer_) {
    ExactSum all;
    all.add(sum_);
    all.add(as_real(whole).value);
    all.add(as_real(whole).residue);
    result = all.rounded();
  }
  result.weight = weight;
  return result;
}

void MomentsTotal::add(const Moments& moments) {
  Moments rest = moments;
  if (moments.count > 0 && is_finite(moments.mean)) {
    sum_.add(std::exchange(rest.mean, 0), moments.count);
    squares_.add_square(moments.mean, moments.count);
  }
  if (moments.count > 0 && is_finite(moments.squared_deviations)) {
    const Squares deviations = std::exchange(rest.squared_deviations, 0);
    deviations < 0 ? squares_.add_square(deviations, 1) : squares_.add(deviations);
  }
  add_to_rest(rest);
}

void MomentsTotal::add_to_rest(const Moments& moments) {
  rest_.nonfinite += moments.nonfinite;
  rest_.nonfinite_kinds |= moments.nonfinite_kinds;
  if (moments.count == 0) return;
  rest_.min = extreme_of(rest_.count > 0 ? rest_.min : moments.min, moments.min, Fold::least);
  rest_.max = extreme_of(rest_.count > 0 ? rest_.max : moments.max, moments.max, Fold::greatest);
  rest_.count += moments.count;
  rest_.mean += moments.mean;
  rest_.squared_deviations += moments.squared_deviations;
}

Moments MomentsTotal::moments() const {
  Moments result = rest_;
  if (result.count == 0) return result;
  const auto count = static_cast<double>(result.count);
  LongSum exact_count;
  exact_count.add(-1, result.count);
  // The count times the sum of the squared deviations.
  LongSum spread;
  spread.subtract_product(exact_count, squares_);
  spread.subtract_product(sum_, sum_);
  result.mean = is_nan(rest_.mean) ? std::nan("") : rest_.mean + sum_.divided_by(count);
  result.squared_deviations =
      is_nan(rest_.squared_deviations) || !is_finite(rest_.mean)
          ? std::nan("")
          : sum_of(rest_.squared_deviations, spread.squares_divided_by(count));
  return result;
}

Total::CellTotals& Total::as_grid(Fold how, std::size_t cells) {
  auto& totals = as<CellTotals>(how);
  totals.resize(cells);
  return totals;
}

void Total::add_sketch(const Sketch& next) {
  auto& into = as<Sketch>(Fold::sketch);
  const bool both_have_data = !into.entries.empty() && !next.entries.empty();
  const double min = extreme_of(into.min, next.min, Fold::least);
  const double max = extreme_of(into.max, next.max, Fold::greatest);
  fold(into, next);
  if (!both_have_data) return;
  into.min = min;
  into.max = max;
}

void Total::add(const Partial& partial) {
  const Fold how = partial.spec().fold;
  if (const auto* cell = std::get_if<Cell>(&partial.state)) {
    as<CellTotal>(how).add(*cell, how, partial.domain);
    // An empty float tensor must not turn an integer sum into a real one.
    if (cell->weight > 0) domain_ = std::max(domain_, partial.domain);
  } else if (const auto* moments = std::get_if<Moments>(&partial.state)) {
    as<MomentsTotal>(how).add(*moments);
  } else if (const auto* sketch = std::get_if<Sketch>(&partial.state)) {
    add_sketch(*sketch);
  } else {
    const auto cells = cells_of(partial);
    CellTotals& totals = as_grid(how, cells.size());
    for (std::size_t i = 0; i < cells.size(); ++i) totals[i].add(cells[i], how, partial.domain);
    if (has_data(partial)) domain_ = std::max(domain_, partial.domain);
  }
}

void Total::put_into(Partial& partial) const {
  if (partial.spec().fold != how_) return;
  const auto put_cells = [&](std::span<const CellTotal> totals) {
    const auto cells = cells_of(partial);
    for (std::size_t i = 0; i < std::min(cells.size(), totals.size()); ++i)
      cells[i] = totals[i].cell(how_, domain_);
    if (has_data(partial)) partial.domain = partial.spec().exact ? domain_ : Domain::real;
  };
  std::visit(
      Overloaded{[](std::monostate) {}, [&](const CellTotal& total) { put_cells({&total, 1}); },
                 [&](const CellTotals& totals) { put_cells(totals); },
                 [&](const MomentsTotal& total) { partial.state = total.moments(); },
                 [&](const Sketch& total) { partial.state = total; }},
      state_);
}

std::size_t Total::heap_bytes() const {
  return std::visit(
      Overloaded{[](std::monostate) { return std::size_t{0}; },
                 [](const CellTotals& totals) {
                   std::size_t bytes = totals.size() * sizeof(CellTotal);
                   for (const CellTotal& total : totals) bytes += total.heap_bytes();
                   return bytes;
                 },
                 [](const Sketch& total) { return total.entries.size() * sizeof(Sketch::Entry); },
                 [](const auto& total) { return total.heap_bytes(); }},
      state_);
}

void KeyTotals::put_into(Partial& partial) const {
  const Kind kind = kind_of(partial);
  if (is_plain(kind)) return plain_.put_into(partial);
  if (const auto total = others_.find(kind); total != others_.end())
    total->second.put_into(partial);
}

}  // namespace gatherd::core
