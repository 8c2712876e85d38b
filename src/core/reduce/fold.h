#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/reduce/arithmetic.h"
#include "proto/partial.h"

/// How partials merge.
namespace gatherd::core {

using proto::Partial;

/// The cell of one real number, which under `mean` has a valid `weight`.
Cell cell_of(Reducer reducer, double x, double weight = 1);

/// Works on const and non-const partials. Empty for a state that has none.
template <class AnyPartial>
auto cells_of(AnyPartial& partial) {
  using Span = std::span<std::remove_pointer_t<decltype(std::get_if<Cell>(&partial.state))>>;
  if (auto* cell = std::get_if<Cell>(&partial.state)) return Span(cell, 1);
  if (auto* grid = std::get_if<proto::Grid>(&partial.state)) return Span(grid->cells);
  return Span();
}

Cell as_real(Cell cell);
/// Divides value and residue as one number, so that the mean of equal values is that value.
inline void divide(Cell& cell, double divisor) {
  const double quotient = cell.value / divisor;
  const double remainder = std::fma(-quotient, divisor, cell.value) + cell.residue;
  cell.value = quotient;
  cell.residue = is_finite(remainder) ? remainder / divisor : 0;
}

/// One real number with data and no options, under `mean`, `sum`, `min` or `max`.
inline bool is_plain_number(const Partial& partial) {
  const auto* cell = std::get_if<Cell>(&partial.state);
  return cell != nullptr && cell->weight > 0 && partial.domain == Domain::real &&
         partial.replicas == 1 && partial.then == proto::Then::nothing &&
         partial.reducer <= proto::last_single && partial.share.layout == 0;
}

bool has_data(const Partial& partial);
bool has_nonfinite(const Partial& partial);

/// Whether two partials, neither absent nor spoiled, have the same reducer, options and shape.
bool agree(const Partial& a, const Partial& b);

/// Such as "sum" or "elementwise mean of shape [3]".
std::string reducer_text(const Partial& partial);

/// One that agrees with `partial`, and has no data, replicas or share.
Partial emptied(const Partial& partial);

/// Folds a later value of the same key. Values that do not agree spoil `into`.
void fold(Partial& into, Partial&& next);

/// Counts a value that `replicas` ranks reported once. Counts of elements must stay whole, so
/// moments and sketches keep their `replicas` until they are finished.
void divide_by_replicas(Partial& partial);

/// `fold` for totals over ranks, whose `replicas` may differ.
void fold_totals(Partial& into, Partial&& next);

/// Turns one rank's `rate` into its count per second, and its `timer` into its seconds per use.
void divide_by_weight(Partial& partial);

/// One rank's values of one key. They stay apart, share by share and reading by reading.
struct RankValue {
  Partial plain;
  std::vector<Partial> shares;

  void add(Partial&& next) {
    if (next.share.layout == 0 && next.reading.source == 0) return fold(plain, std::move(next));
    add_share(std::move(next));
  }

  /// The plain one comes first, even if it is absent.
  template <class Visitor>
  void for_each(Visitor&& visitor) const {
    visitor(plain);
    for (const Partial& share : shares) visitor(share);
  }

 private:
  void add_share(Partial&& next);
};

}  // namespace gatherd::core
