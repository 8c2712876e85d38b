#pragma once

#include <optional>

#include "client/python/native/dlpack_abi.h"
#include "client/python/native/python.h"

namespace gatherd::python {

/// Asks PyTorch's C++ library about a tensor, with no Python call and no allocation.
class TorchTensor {
 public:
  /// `object` must be a `torch.Tensor`. Empty if this release of PyTorch cannot be asked so.
  static std::optional<TorchTensor> in(nb::handle object);

  /// False for a tensor that has no such description.
  bool describe(dlpack::Tensor& out) const;
  [[nodiscard]] bool is_negated() const;

 private:
  explicit TorchTensor(const void* tensor) : tensor_(tensor) {}

  /// An `at::Tensor`.
  const void* tensor_;
};

}  // namespace gatherd::python
