#pragma once

#include "gatherd/array.h"

namespace gatherd {

/// Some rows of a dense array: row `indices[i]` is `values[i]`. An index may repeat.
struct IndexedSlices {
  Array indices{};
  Array values{};
  Shape dense_shape{};
};

}  // namespace gatherd
