#pragma once

#include <algorithm>

#include "tensor/layout.h"

namespace gatherd::tensor {

using Pointers = std::array<const char*, operand_count>;

/// Calls `visit(pointers, length)` for pieces of the innermost axis.
template <class Visit>
void for_each_run(const Layout& layout, std::int64_t longest, Visit visit) {
  const std::int64_t extent = layout.axes[0].extent;
  for (std::int64_t row = 0; row < layout.count; row += extent) {
    const ByteOffsets offsets = offsets_of(layout.axes.data(), layout.axis_count, row);
    for (std::int64_t done = 0; done < extent; done += longest) {
      Pointers pointers = layout.base;
      for (std::size_t operand = 0; operand < operand_count; ++operand) {
        if (pointers[operand] == nullptr) continue;
        pointers[operand] += offsets[operand] + (done * layout.axes[0].strides[operand]);
      }
      visit(pointers, static_cast<std::size_t>(std::min(longest, extent - done)));
    }
  }
}

}  // namespace gatherd::tensor
