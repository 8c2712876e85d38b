#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

/// The table of reducers. Other code asks it, and switches over `Fold` or `Finish` with no default.
namespace gatherd::proto {

/// The numbers are those of the wire.
enum class Reducer : std::uint8_t {
  mean = 0,
  sum = 1,
  min = 2,
  max = 3,
  norm = 4,
  stats = 5,
  rate = 6,
  timer = 7,
  quantiles = 8,
  histogram = 9,
  same = 10,
  text = 11,
  /// The statistics of `watch`. Its key ends in "/norm", and the others stand beside that.
  layer = 12,
};

/// What is kept of the elements, and so how two partials merge.
enum class Fold : std::uint8_t { total, squares, least, greatest, moments, sketch, checksum, text };

constexpr bool keeps_cell(Fold fold) { return fold <= Fold::greatest; }

/// How the merged partial becomes a result.
enum class Finish : std::uint8_t {
  value,
  mean,
  root,
  rate,
  timer,
  stats,
  layer,
  quantiles,
  histogram,
  agreement,
  text,
};

enum class Option : std::uint8_t { weight, where, replicas, elementwise, then, q };

inline constexpr std::array<std::string_view, 6> option_names = {"weight",      "where", "replicas",
                                                                 "elementwise", "then",  "q"};

class Options {
 public:
  constexpr Options() = default;
  constexpr Options(std::initializer_list<Option> options) {
    for (const Option option : options) bits_ |= 1U << static_cast<unsigned>(option);
  }

  [[nodiscard]] constexpr bool has(Option option) const {
    return (bits_ & (1U << static_cast<unsigned>(option))) != 0;
  }

 private:
  unsigned bits_ = 0;
};

struct ReducerSpec {
  std::string_view name{};
  Fold fold = Fold::total;
  Finish finish = Finish::value;
  Options options{};
  /// Integers and bools stay exact.
  bool exact = false;
  /// Only gatherd itself reports it.
  bool internal = false;

  /// Whether a value has a meaning only beside its own rank's weight.
  [[nodiscard]] constexpr bool needs_each_rank() const {
    return finish == Finish::rate || finish == Finish::timer;
  }
};

namespace detail {

constexpr ReducerSpec row_of(Reducer reducer) {
  using enum Option;
  switch (reducer) {
    case Reducer::mean:
      return {"mean", Fold::total, Finish::mean, {weight, where, elementwise, then}};
    case Reducer::sum:
      return {.name = "sum", .options = {where, replicas, elementwise}, .exact = true};
    case Reducer::min:
      return {.name = "min", .fold = Fold::least, .options = {where, elementwise}, .exact = true};
    case Reducer::max:
      return {
          .name = "max", .fold = Fold::greatest, .options = {where, elementwise}, .exact = true};
    case Reducer::norm:
      return {"norm", Fold::squares, Finish::root, {where, replicas}};
    case Reducer::stats:
      return {"stats", Fold::moments, Finish::stats, {where, replicas}};
    case Reducer::rate:
      return {.name = "rate", .finish = Finish::rate, .options = {replicas}};
    case Reducer::timer:
      return {.name = "timer", .finish = Finish::timer, .internal = true};
    case Reducer::quantiles:
      return {"quantiles", Fold::sketch, Finish::quantiles, {q, where, replicas}};
    case Reducer::histogram:
      return {"histogram", Fold::sketch, Finish::histogram, {where, replicas}};
    case Reducer::same:
      return {"same", Fold::checksum, Finish::agreement};
    case Reducer::text:
      return {"text", Fold::text, Finish::text};
    case Reducer::layer:
      return {.name = "layer",
              .fold = Fold::moments,
              .finish = Finish::layer,
              .options = {replicas},
              .internal = true};
  }
  return {};
}

constexpr std::size_t count_rows() {
  std::size_t count = 0;
  while (!row_of(static_cast<Reducer>(count)).name.empty()) ++count;
  return count;
}

}  // namespace detail

/// In the order of the wire's numbers.
inline constexpr auto reducers = [] {
  std::array<ReducerSpec, detail::count_rows()> rows{};
  for (std::size_t i = 0; i < rows.size(); ++i) rows[i] = detail::row_of(static_cast<Reducer>(i));
  return rows;
}();

constexpr const ReducerSpec& spec_of(Reducer reducer) {
  return reducers[static_cast<std::size_t>(reducer)];
}

constexpr std::string_view name_of(Reducer reducer) { return spec_of(reducer).name; }

constexpr std::optional<Reducer> reducer_named(std::string_view name) {
  for (std::size_t i = 0; i < reducers.size(); ++i) {
    if (reducers[i].name == name) return static_cast<Reducer>(i);
  }
  return std::nullopt;
}

/// A function of the global mean.
enum class Then : std::uint8_t { nothing, exp, sqrt };

inline constexpr std::array<std::string_view, 3> then_names = {"", "exp", "sqrt"};

}  // namespace gatherd::proto
