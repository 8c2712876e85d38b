#pragma once

#include <optional>
#include <string>

#include "core/reduce/arithmetic.h"
#include "gatherd/value.h"
#include "proto/partial.h"

namespace gatherd::core {

using proto::Partial;

/// The cell of one real number, which under `mean` has a valid `weight`.
Cell cell_of(Reducer reducer, double x, double weight = 1);

bool has_data(const Partial& partial);
bool has_nonfinite(const Partial& partial);

/// Whether two partials, neither absent nor spoiled, have the same reducer and shape.
bool agree(const Partial& a, const Partial& b);

/// Such as "sum" or "elementwise mean of shape [3]".
std::string reducer_text(const Partial& partial);

/// Folds a later value of the same key. Values that do not agree spoil `into`.
void fold(Partial& into, Partial&& next);

/// Counts a value that `replicas` ranks reported once, and sets `replicas` to 1.
void divide_by_replicas(Partial& partial);

/// Turns one rank's `rate` into its count per second, and its `timer` into its seconds per use.
void divide_by_weight(Partial& partial);

/// The result of a real cell that has data.
double real_result(const Cell& cell, Reducer reducer);

/// The result of anything but `stats`: None, a bool, a number or an array. Empty if an integer
/// does not fit in int64.
std::optional<Value> result_of(const Partial& partial);

}  // namespace gatherd::core
