#pragma once

#include "core/reduce/arithmetic.h"
#include "tensor/layout.h"

namespace gatherd::tensor {

using core::Cell;
using core::Domain;
using core::Moments;
using core::Reducer;

constexpr Domain domain_of(Reducer reducer, DType dtype) {
  if (is_floating(dtype)) return Domain::real;
  return core::domain_for(reducer, dtype == DType::boolean ? Domain::boolean : Domain::integer);
}

inline constexpr const char* bad_weight_text = "a weight is negative, infinite or NaN";

}  // namespace gatherd::tensor
