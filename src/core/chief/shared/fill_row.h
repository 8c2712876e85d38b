#pragma once

#include "core/reduce/combined.h"
#include "gatherd/row.h"

namespace gatherd::core {

/// Moves the values of `combined` into `row`, with arrays as nested lists. Its timers stay.
void fill_row(Row& row, Combined& combined);

}  // namespace gatherd::core
