#pragma once

#include "core/reduce/arithmetic.h"
#include "core/reduce/element.h"
#include "core/reduce/fingerprint.h"
#include "core/reduce/sketch.h"
#include "tensor/layout.h"

namespace gatherd::tensor {

using core::Cell;
using core::Domain;
using core::Fingerprint;
using core::Fold;
using core::Moments;
using core::PrintedSquares;
using core::Reducer;
using core::Sketch;
using core::with_float_type;
using proto::Checksum;

constexpr Domain domain_of(Reducer reducer, DType dtype) {
  if (is_floating(dtype)) return Domain::real;
  return core::domain_for(reducer, dtype == DType::boolean ? Domain::boolean : Domain::integer);
}

/// Whether the fastest loops read it as it lies.
constexpr bool is_wide_float(DType dtype) { return is_floating(dtype) && size_of(dtype) > 1; }

inline constexpr const char* bad_weight_text = "a weight is negative, infinite or NaN";

}  // namespace gatherd::tensor
