#include "proto/partial.h"

#include <fmt/format.h>

#include <cmath>

#include "base/overloaded.h"
#include "base/text.h"
#include "proto/wire_limits.h"

namespace gatherd::proto {
namespace {

constexpr std::size_t cell_bytes = 24;

static_assert(sizeof(Share) == 24 && sizeof(Content) == 16 && sizeof(Reading) == 8,
              "the wire has the fields in order, without padding");

PartialForm form_of(Fold fold) {
  switch (fold) {
    case Fold::total:
    case Fold::squares:
    case Fold::least:
    case Fold::greatest:
      break;
    case Fold::moments:
      return PartialForm::moments;
    case Fold::sketch:
      return PartialForm::sketch;
    case Fold::checksum:
      return PartialForm::checksum;
    case Fold::text:
      return PartialForm::text;
  }
  return PartialForm::cell;
}

void write_head(Writer& out, PartialForm form, const Partial& partial) {
  if (partial.reading.source != 0 || partial.end_time != 0) {
    out.put<PartialForm>(PartialForm::stamped);
    out.put<Reading>(partial.reading);
    out.put<double>(partial.end_time);
  }
  if (partial.then != Then::nothing || partial.omitted != 0 || !partial.q.empty() ||
      partial.share.layout != 0) {
    out.put<PartialForm>(PartialForm::qualified);
    out.put<Then>(partial.then);
    out.put<std::uint8_t>(partial.omitted);
    out.put<Share>(partial.share);
    out.count(partial.q.size());
    for (const double level : partial.q) out.put<double>(level);
  }
  out.put<PartialForm>(form);
  out.put<Reducer>(partial.reducer);
  out.put<Domain>(partial.domain);
  out.put<std::uint32_t>(partial.replicas);
}

void read_qualifiers(Reader& in, Partial& partial) {
  partial.then = in.choice(Then::sqrt, "function of a mean");
  partial.omitted = in.get<std::uint8_t>();
  const Share share = partial.share = in.get<Share>();
  if (share.layout == 0 ? share != Share{}
                        : share.shard >= std::max(share.shards, 1U) || share.summed == 0 ||
                              share.averaged == 0 || share.averaged > limits::world_size) {
    throw Malformed("a share is impossible");
  }
  partial.q.resize(in.count(sizeof(double), limits::quantiles));
  double previous = -1;
  for (double& level : partial.q) {
    level = in.get<double>();
    if (std::isnan(level) || level < 0 || level > 1 || level <= std::exchange(previous, level)) {
      throw Malformed("q must rise from 0 to 1");
    }
  }
}

void read_head(Reader& in, PartialForm form, Partial& partial) {
  partial.reducer = in.choice(static_cast<Reducer>(reducers.size() - 1), "reducer");
  partial.domain = in.choice(Domain::real, "domain");
  partial.replicas = in.get<std::uint32_t>();
  const ReducerSpec& spec = partial.spec();
  const auto allows = [&](Option option, bool used) { return !used || spec.options.has(option); };
  const PartialForm usual = partial.share == by_content && spec.fold == Fold::squares
                                ? PartialForm::contents
                                : form_of(spec.fold);
  const bool fits =
      (form == PartialForm::grid ? spec.options.has(Option::elementwise) : form == usual) &&
      (partial.reading.source == 0 || spec.fold == Fold::squares) &&
      (partial.end_time == 0 || (spec.finish == Finish::rate && std::isfinite(partial.end_time))) &&
      (partial.domain == Domain::real || spec.exact) && partial.replicas > 0 &&
      allows(Option::replicas, partial.replicas > 1) &&
      allows(Option::then, partial.then != Then::nothing) &&
      spec.options.has(Option::q) != partial.q.empty() &&
      (partial.share.layout == 0 || (partial.replicas == 1 && spec.finish != Finish::timer));
  if (!fits) throw Malformed(fmt::format("the form, domain or options do not fit {}", spec.name));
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

void write_moments(Writer& out, Reducer reducer, const Moments& moments) {
  out.put<std::uint64_t>(moments.count);
  out.put<std::uint64_t>(moments.nonfinite);
  for (const double real : {moments.mean, moments.squared_deviations, moments.min, moments.max}) {
    out.put<double>(real);
  }
  if (reducer == Reducer::layer) out.put<std::uint8_t>(moments.nonfinite_kinds);
}

Moments read_moments(Reader& in, Reducer reducer) {
  return {in.get<std::uint64_t>(),
          in.get<std::uint64_t>(),
          in.get<double>(),
          in.get<double>(),
          in.get<double>(),
          in.get<double>(),
          reducer == Reducer::layer ? in.get<std::uint8_t>() : std::uint8_t{0}};
}

void write_sketch(Writer& out, const Sketch& sketch) {
  out.put<std::uint64_t>(sketch.nonfinite);
  out.put<double>(sketch.min);
  out.put<double>(sketch.max);
  out.count(sketch.entries.size());
  std::uint16_t previous = 0;
  for (const auto& [bin, count] : sketch.entries) {
    out.varint(static_cast<std::uint64_t>(bin - std::exchange(previous, bin)));
    out.varint(count);
  }
}

Sketch read_sketch(Reader& in) {
  Sketch sketch{
      .nonfinite = in.get<std::uint64_t>(), .min = in.get<double>(), .max = in.get<double>()};
  if (!std::isfinite(sketch.min) || !std::isfinite(sketch.max) || sketch.min > sketch.max) {
    throw Malformed(fmt::format("a sketch spans {} to {}", sketch.min, sketch.max));
  }
  sketch.entries.resize(in.count(2, Sketch::highest_bin));
  std::uint64_t bin = 0;
  for (Sketch::Entry& entry : sketch.entries) {
    const std::uint64_t gap = std::min<std::uint64_t>(in.varint(), UINT16_MAX);
    bin += gap;
    entry = {static_cast<std::uint16_t>(bin), in.varint()};
    if (gap == 0 || bin < Sketch::lowest_bin || bin > Sketch::highest_bin || entry.count == 0) {
      throw Malformed("a sketch's bins must rise, be finite and not be empty");
    }
  }
  return sketch;
}

Contents read_contents(Reader& in) {
  Contents contents(in.count(sizeof(Content), limits::tensors_by_content));
  const std::string_view bytes = in.raw(contents.size() * sizeof(Content));
  bytes.copy(reinterpret_cast<char*>(contents.data()), bytes.size());
  return contents;
}

}  // namespace

Shape Grid::shape() const {
  Shape shape;
  for (const std::int64_t extent : extents) shape.push_back(extent);
  return shape;
}

Partial::State empty_state(Fold fold) {
  switch (fold) {
    case Fold::total:
    case Fold::squares:
    case Fold::least:
    case Fold::greatest:
      return Cell{};
    case Fold::moments:
      return Moments{};
    case Fold::sketch:
      return Sketch{};
    case Fold::checksum:
    case Fold::text:
      break;
  }
  return Absent{};
}

void write_partial(Writer& out, const Partial& partial) {
  std::visit(Overloaded{
                 [&](Absent) { out.put<PartialForm>(PartialForm::absent); },
                 [&](const Cell& cell) {
                   if (partial.domain == Domain::real && partial.reducer <= last_single &&
                       partial.replicas == 1 && cell.weight == 1 && cell.residue == 0 &&
                       partial.then == Then::nothing && partial.share.layout == 0) {
                     write_single(out, partial.reducer, cell.value);
                   } else {
                     write_head(out, PartialForm::cell, partial);
                     write_cell(out, partial.domain, cell);
                   }
                 },
                 [&](const Moments& moments) {
                   write_head(out, PartialForm::moments, partial);
                   write_moments(out, partial.reducer, moments);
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
                 [&](const Sketch& sketch) {
                   write_head(out, PartialForm::sketch, partial);
                   write_sketch(out, sketch);
                 },
                 [&](const Checksum& checksum) {
                   write_head(out, PartialForm::checksum, partial);
                   out.put<std::uint64_t>(checksum.bytes);
                   out.put<std::uint64_t>(checksum.of_low_words);
                   out.put<std::uint64_t>(checksum.of_high_words);
                   out.put<std::uint32_t>(checksum.plain);
                 },
                 [&](const Text& text) {
                   write_head(out, PartialForm::text, partial);
                   out.text(text.text);
                 },
                 [&](const Contents& contents) {
                   write_head(out, PartialForm::contents, partial);
                   out.count(contents.size());
                   out.raw({reinterpret_cast<const char*>(contents.data()),
                            contents.size() * sizeof(Content)});
                 },
             },
             partial.state);
}

[[gnu::flatten]] Partial read_partial(Reader& in) {
  Partial partial;
  auto form = in.choice(PartialForm::stamped, "form of value");
  if (form == PartialForm::single) {
    partial.reducer = in.choice(last_single, "reducer of a single value");
    partial.state = Cell{.weight = 1, .value = in.get<double>()};
    return partial;
  }
  if (form == PartialForm::absent) return partial;
  if (form == PartialForm::spoiled) {
    partial.state = Spoiled{std::string(in.text(limits::name_bytes))};
    return partial;
  }
  if (form == PartialForm::stamped) {
    partial.reading = in.get<Reading>();
    partial.end_time = in.get<double>();
    form = in.choice(PartialForm::contents, "form of a stamped value");
  }
  if (form == PartialForm::qualified) {
    read_qualifiers(in, partial);
    form = in.choice(PartialForm::contents, "form of a qualified value");
  }
  read_head(in, form, partial);
  if (form == PartialForm::cell) {
    partial.state = read_cell(in, partial.domain);
  } else if (form == PartialForm::moments) {
    partial.state = read_moments(in, partial.reducer);
  } else if (form == PartialForm::grid) {
    partial.state = read_grid(in, partial.domain);
  } else if (form == PartialForm::sketch) {
    partial.state = read_sketch(in);
  } else if (form == PartialForm::contents) {
    partial.state = read_contents(in);
  } else if (form == PartialForm::checksum) {
    partial.state = Checksum{in.get<std::uint64_t>(), in.get<std::uint64_t>(),
                             in.get<std::uint64_t>(), in.get<std::uint32_t>()};
  } else {
    partial.state = Text{std::string(in.text(limits::logged_text_bytes))};
  }
  return partial;
}

std::size_t heap_bytes(const Partial& partial) {
  return (partial.q.size() * sizeof(double)) +
         std::visit(Overloaded{[](const Grid& grid) { return grid.cells.size() * sizeof(Cell); },
                               [](const Sketch& sketch) {
                                 return sketch.entries.size() * sizeof(Sketch::Entry);
                               },
                               [](const Contents& all) { return all.size() * sizeof(Content); },
                               [](const Text& text) { return text.text.size(); },
                               [](const Spoiled& spoiled) { return spoiled.reason.size(); },
                               [](const auto& /*of a fixed size*/) { return std::size_t{0}; }},
                    partial.state);
}

bool is_rate(std::string_view encoded) {
  // A rate has no q, so its qualifiers are of one size.
  constexpr std::size_t qualifier_bytes = 3 + sizeof(Share) + 4;
  if (encoded[0] == static_cast<char>(PartialForm::qualified)) {
    if (encoded[qualifier_bytes - 4] != 0) return false;
    encoded.remove_prefix(qualifier_bytes);
  }
  return encoded[0] == static_cast<char>(PartialForm::cell) &&
         encoded[1] == static_cast<char>(Reducer::rate);
}

}  // namespace gatherd::proto
