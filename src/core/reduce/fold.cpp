#include "core/reduce/fold.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/overloaded.h"
#include "core/reduce/checksum.h"
#include "core/reduce/sketch.h"
#include "proto/wire_limits.h"

namespace gatherd::core {
namespace {

using proto::Absent;
using proto::Contents;
using proto::Grid;
using proto::Spoiled;

void promote(Partial& partial, Domain domain) {
  if (domain <= partial.domain) return;
  if (domain == Domain::real) {
    for (Cell& cell : cells_of(partial)) cell = as_real(cell);
  }
  partial.domain = domain;
}

void fold_cells(Partial& into, Partial& next) {
  if (!has_data(next)) return;
  // An empty float tensor must not turn an integer sum into a real one.
  if (!has_data(into)) into.domain = next.domain;
  promote(into, next.domain);
  promote(next, into.domain);
  const auto cells = cells_of(into);
  const auto next_cells = cells_of(next);
  const Fold how = into.spec().fold;
  for (std::size_t i = 0; i < cells.size(); ++i) fold(cells[i], next_cells[i], how, into.domain);
}

/// So that an accumulator stays small, further calls join a long list tensor by tensor.
void fold_contents(Contents& into, const Contents& next) {
  constexpr std::size_t long_list = 4096;
  const std::size_t room = into.size() < long_list ? limits::tensors_by_content : into.size();
  const std::size_t appended = std::min(next.size(), std::max(room, next.size()) - into.size());
  const auto joined = std::span(next).first(next.size() - appended);
  auto earlier = into.end() - std::ssize(joined);
  for (const proto::Content& content : joined) {
    *earlier = {(earlier->fingerprint * word_factor * 2) + content.fingerprint,
                sum_of(earlier->squares, content.squares)};
    ++earlier;
  }
  into.insert(into.end(), next.end() - static_cast<std::ptrdiff_t>(appended), next.end());
}

void fold_states(Partial& into, Partial& next) {
  into.end_time = std::max(into.end_time, next.end_time);
  if (auto* contents = std::get_if<Contents>(&into.state))
    return fold_contents(*contents, std::get<Contents>(next.state));
  switch (into.spec().fold) {
    case Fold::total:
    case Fold::squares:
    case Fold::least:
    case Fold::greatest:
      return fold_cells(into, next);
    case Fold::moments:
      return fold(std::get<Moments>(into.state), std::get<Moments>(next.state));
    case Fold::sketch:
      return fold(std::get<Sketch>(into.state), std::get<Sketch>(next.state));
    case Fold::checksum:
      return fold(std::get<Checksum>(into.state), std::get<Checksum>(next.state));
    case Fold::text:
      into.state = std::move(next.state);
  }
}

/// The same elements, as if `replicas` ranks had reported them, which is a multiple of before.
void repeat_to(Partial& partial, std::uint32_t replicas) {
  const std::uint32_t times = replicas / std::exchange(partial.replicas, replicas);
  if (auto* moments = std::get_if<Moments>(&partial.state)) {
    moments->count *= times;
    moments->nonfinite *= times;
    moments->squared_deviations = scaled(moments->squared_deviations, times);
  } else if (auto* sketch = std::get_if<Sketch>(&partial.state)) {
    for (Sketch::Entry& entry : sketch->entries) entry.count *= times;
    sketch->nonfinite *= times;
  }
}

}  // namespace

Cell as_real(Cell cell) {
  const Int128 integer = saturated(cell.integer);
  cell.value = static_cast<double>(integer);
  cell.residue = static_cast<double>(integer - static_cast<Int128>(cell.value));
  return cell;
}

Cell cell_of(Reducer reducer, double x, double weight) {
  if (weight == 0) return {};
  const bool squared = spec_of(reducer).fold == Fold::squares;
  if (!squared && weight == 1) return {.weight = 1, .value = x};
  if (squared && !is_in_range(x * x)) return {.weight = weight, .value = square_of(x)};
  const double factor = squared ? x : weight;
  const double product = x * factor;
  return {.weight = weight,
          .value = product,
          .residue = is_finite(product) ? std::fma(x, factor, -product) : 0};
}

bool has_data(const Partial& partial) {
  const auto has_weight = [](const Cell& cell) { return cell.weight > 0; };
  return std::visit(
      Overloaded{
          has_weight,
          [&](const Grid& grid) { return std::ranges::any_of(grid.cells, has_weight); },
          [](const Moments& moments) { return moments.count > 0 || moments.nonfinite > 0; },
          [](const Sketch& sketch) { return !sketch.entries.empty() || sketch.nonfinite > 0; },
          [](const Contents& contents) { return !contents.empty(); },
          [](const Checksum&) { return true; },
          [](const proto::Text&) { return true; },
          [](const Absent&) { return false; },
          [](const Spoiled&) { return false; },
      },
      partial.state);
}

bool has_nonfinite(const Partial& partial) {
  if (const auto* moments = std::get_if<Moments>(&partial.state)) return moments->nonfinite > 0;
  if (const auto* sketch = std::get_if<Sketch>(&partial.state)) return sketch->nonfinite > 0;
  if (const auto* contents = std::get_if<Contents>(&partial.state))
    return !std::ranges::all_of(*contents, is_finite, &proto::Content::squares);
  return std::ranges::any_of(cells_of(partial), [](const Cell& cell) {
    return cell.weight > 0 && !is_finite(cell.value);
  });
}

bool agree(const Partial& a, const Partial& b) {
  if (a.reducer != b.reducer || a.then != b.then || a.omitted != b.omitted || a.q != b.q)
    return false;
  const auto* first = std::get_if<Grid>(&a.state);
  const auto* second = std::get_if<Grid>(&b.state);
  return first != nullptr && second != nullptr ? first->extents == second->extents
                                               : first == second;
}

std::string reducer_text(const Partial& partial) {
  std::string text(name_of(partial.reducer));
  if (const auto* grid = std::get_if<Grid>(&partial.state)) {
    text = fmt::format("elementwise {} of shape {}", text, to_string(grid->shape()));
  }
  if (partial.then != proto::Then::nothing) {
    text +=
        fmt::format(" with then=\"{}\"", proto::then_names[static_cast<std::size_t>(partial.then)]);
  }
  if (!partial.q.empty()) text += fmt::format(" with q=({})", fmt::join(partial.q, ", "));
  if (partial.omitted != 0) text += fmt::format(" with choice {} of keys", partial.omitted);
  return text;
}

Partial emptied(const Partial& partial) {
  Partial empty{.reducer = partial.reducer,
                .domain = partial.domain,
                .then = partial.then,
                .omitted = partial.omitted,
                .q = partial.q};
  std::visit(Overloaded{[&](const Grid& grid) {
                          empty.state = Grid{grid.extents, std::vector<Cell>(grid.cells.size())};
                        },
                        [&](const Contents&) { empty.state = Cell{}; },
                        [&]<class State>(const State&) { empty.state = State{}; }},
             partial.state);
  return empty;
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
  } else {
    fold_states(into, next);
  }
}

void divide_by_replicas(Partial& partial) {
  if (partial.replicas == 1) return;
  const proto::ReducerSpec& spec = partial.spec();
  if (spec.fold == Fold::moments || spec.fold == Fold::sketch) return;
  const std::uint32_t replicas = std::exchange(partial.replicas, 1);
  if (spec.fold != Fold::total && spec.fold != Fold::squares) return;
  const auto cells = cells_of(partial);
  if (std::ranges::any_of(cells, [&](const Cell& cell) { return cell.integer % replicas != 0; })) {
    promote(partial, Domain::real);
  }
  for (Cell& cell : cells) {
    cell.integer /= replicas;
    if (spec.fold == Fold::squares && cell.value < 0) {
      cell.value = divided(cell.value, replicas);
    } else {
      divide(cell, replicas);
    }
    if (spec.finish == proto::Finish::mean) cell.weight /= replicas;
  }
}

void fold_totals(Partial& into, Partial&& next) {
  divide_by_replicas(into);
  divide_by_replicas(next);
  const auto common = std::lcm<std::uint64_t, std::uint64_t>(into.replicas, next.replicas);
  if (common > UINT32_MAX) {
    into.state = Spoiled{"its values have too many different numbers of replicas"};
    return;
  }
  repeat_to(into, static_cast<std::uint32_t>(common));
  repeat_to(next, static_cast<std::uint32_t>(common));
  fold(into, std::move(next));
}

void divide_by_weight(Partial& partial) {
  for (Cell& cell : cells_of(partial)) {
    if (cell.weight > 0) divide(cell, std::exchange(cell.weight, 1));
  }
}

void RankValue::add_share(Partial&& next) {
  const proto::Reading reading = next.reading;
  std::erase_if(shares, [&](const Partial& earlier) {
    return earlier.reading.source == reading.source && earlier.reading.number < reading.number;
  });
  auto known = std::ranges::find_if(shares, [&](const Partial& earlier) {
    return earlier.reading == reading && earlier.share == next.share;
  });
  if (known == shares.end()) {
    if (shares.size() >= limits::shares_per_key) {
      plain.state = Spoiled{fmt::format("one rank has shards of over {} layouts", shares.size())};
      return;
    }
    known = shares.emplace(known);
  }
  fold(*known, std::move(next));
  if (!std::holds_alternative<Spoiled>(known->state)) return;
  plain.state = std::move(known->state);
  shares.erase(known);
}

}  // namespace gatherd::core
