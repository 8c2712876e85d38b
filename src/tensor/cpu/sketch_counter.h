#pragma once

#include <memory>
#include <vector>

#include "tensor/cpu/simd.h"

namespace gatherd::tensor {

/// Builds a sketch from runs of elements.
class SketchCounter {
 public:
  /// A dense run of floats of 16 bits or more.
  void add(const simd::Run& run);
  proto::Sketch finish();

 private:
  void count(std::span<const std::uint16_t> bins);

  simd::Range range_;
  /// Sorting a few bins is faster than searching the table for them.
  std::vector<std::uint16_t> first_bins_;
  /// A count for each bin, once there are more than a few.
  std::unique_ptr<std::uint64_t[]> table_;
};

}  // namespace gatherd::tensor
