#include "proto/partial.h"

#include <fmt/format.h>

#include <cmath>

#include "proto/overloaded.h"
#include "proto/text.h"
#include "proto/wire_limits.h"

namespace gatherd::proto {
namespace {

constexpr std::size_t cell_bytes = 24;
constexpr std::size_t single_bytes = 10;

void write_head(Writer& out, PartialForm form, const Partial& partial) {
  out.put<PartialForm>(form);
  out.put<Reducer>(partial.reducer);
  out.put<Domain>(partial.domain);
  out.put<std::uint32_t>(partial.replicas);
}

void write_cell(Writer& out, Domain domain, const Cell& cell) {
  out.put<double>(cell.weight);
  if (domain == Domain::real) {
    out.put<double>(cell.value);
    out.put<double>(cell.residue);
  } else {
    out.put<Int128>(cell.integer);
  }
}

Cell read_cell(Reader& in, Domain domain) {
  Cell cell{.weight = in.get<double>()};
  if (!(cell.weight >= 0)) throw Malformed(fmt::format("a weight is {}", cell.weight));
  if (domain == Domain::real) {
    cell.value = in.get<double>();
    cell.residue = in.get<double>();
  } else {
    cell.integer = in.get<Int128>();
  }
  return cell;
}

Grid read_grid(Reader& in, Domain domain) {
  const Shape shape = in.shape();
  const auto count = static_cast<std::size_t>(shape.element_count().value_or(0));
  if (count > limits::elementwise_cells) {
    throw Malformed(fmt::format("an elementwise value has {} elements; the limit is {}", count,
                                limits::elementwise_cells));
  }
  Reader cells(in.raw(count * cell_bytes));
  Grid grid{.extents = {shape.begin(), shape.end()}, .cells = {}};
  grid.cells.reserve(count);
  while (!cells.done()) grid.cells.push_back(read_cell(cells, domain));
  return grid;
}

Partial read_head(Reader& in, PartialForm form) {
  Partial partial{.reducer = in.choice(Reducer::timer, "reducer"),
                  .domain = in.choice(Domain::real, "domain"),
                  .replicas = in.get<std::uint32_t>()};
  const Reducer reducer = partial.reducer;
  const bool exact = reducer == Reducer::sum || reducer == Reducer::min || reducer == Reducer::max;
  const bool additive =
      reducer == Reducer::sum || reducer == Reducer::norm || reducer == Reducer::rate;
  if ((form == PartialForm::moments) != (reducer == Reducer::stats) ||
      (form == PartialForm::grid && reducer > Reducer::max) ||
      (partial.domain != Domain::real && !exact) || partial.replicas == 0 ||
      (partial.replicas > 1 && !additive)) {
    throw Malformed(fmt::format("the form, domain or replicas do not fit {}", name_of(reducer)));
  }
  return partial;
}

}  // namespace

std::string_view name_of(Reducer reducer) {
  static constexpr std::array<std::string_view, 8> names = {"mean", "sum",   "min",  "max",
                                                            "norm", "stats", "rate", "timer"};
  return names[static_cast<std::size_t>(reducer)];
}

Shape Grid::shape() const {
  Shape shape;
  for (const std::int64_t extent : extents) shape.push_back(extent);
  return shape;
}

void write_partial(Writer& out, const Partial& partial) {
  std::visit(Overloaded{
                 [&](Absent) { out.put<PartialForm>(PartialForm::absent); },
                 [&](const Cell& cell) {
                   if (partial.domain == Domain::real && partial.reducer <= Reducer::max &&
                       partial.replicas == 1 && cell.weight == 1 && cell.residue == 0) {
                     write_single(out, partial.reducer, cell.value);
                   } else {
                     write_head(out, PartialForm::cell, partial);
                     write_cell(out, partial.domain, cell);
                   }
                 },
                 [&](const Moments& moments) {
                   write_head(out, PartialForm::moments, partial);
                   out.put<Moments>(moments);
                 },
                 [&](const Grid& grid) {
                   write_head(out, PartialForm::grid, partial);
                   out.shape(grid.shape());
                   for (const Cell& cell : grid.cells) write_cell(out, partial.domain, cell);
                 },
                 [&](const Spoiled& spoiled) {
                   out.put<PartialForm>(PartialForm::spoiled);
                   out.text(clip(spoiled.reason, limits::name_bytes));
                 },
             },
             partial.state);
}

Partial read_partial(Reader& in) {
  const auto form = in.choice(PartialForm::spoiled, "form of value");
  if (form == PartialForm::single) {
    return {.reducer = in.choice(Reducer::max, "reducer of a single value"),
            .state = Cell{.weight = 1, .value = in.get<double>()}};
  }
  if (form == PartialForm::absent) return {};
  if (form == PartialForm::spoiled) {
    return {.state = Spoiled{std::string(in.text(limits::name_bytes))}};
  }
  Partial partial = read_head(in, form);
  if (form == PartialForm::cell) {
    partial.state = read_cell(in, partial.domain);
  } else if (form == PartialForm::moments) {
    static_assert(sizeof(Moments) == 48, "the wire has the fields in order, without padding");
    partial.state = in.get<Moments>();
  } else {
    partial.state = read_grid(in, partial.domain);
  }
  return partial;
}

std::string_view skip_partial(Reader& in) {
  const std::string_view start = in.rest();
  if (start.size() >= single_bytes && start[0] == static_cast<char>(PartialForm::single) &&
      static_cast<Reducer>(start[1]) <= Reducer::max) {
    return in.raw(single_bytes);
  }
  read_partial(in);
  return start.substr(0, start.size() - in.rest().size());
}

bool is_rate(std::string_view encoded) {
  return encoded[0] == static_cast<char>(PartialForm::cell) &&
         encoded[1] == static_cast<char>(Reducer::rate);
}

}  // namespace gatherd::proto
