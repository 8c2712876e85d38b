#pragma once

#include <unordered_map>

#include "client/cpp/values/rereading.h"
#include "client/python/native/python.h"
#include "proto/partial.h"

/// What is known of a tensor beyond its elements: who holds copies, and whether it was seen before.
namespace gatherd::python {

/// Where a tensor's elements lie. Aliases, such as those of `detach` and `view`, have the same.
struct Extent {
  const void* first;
  std::int64_t count;
};

/// Finds the parameters and gradients of DDP modules, as they are during one call.
class DdpTensors {
 public:
  struct Found {
    proto::Share share;
    /// It outlasts a gradient's move into one of DDP's buckets.
    client::Rereading::Identity identity;
  };

  /// For a PyTorch tensor.
  std::optional<Found> find(nb::handle tensor, Extent extent);

  /// There is a new module, so the sizes that are worth a look have changed.
  static void forget_sizes();

 private:
  /// From `ddp.py`, each when it is first needed. The first is quicker to make, and is what most
  /// calls want. Only the second knows aliases.
  struct OfSize {
    nb::object gradients_by_id;
    nb::object tensors_by_address;
  };

  std::unordered_map<std::int64_t, OfSize> by_size_;
};

/// `owner` lives as long as the memory does. Empty if Python cannot tell when it is gone.
std::optional<client::Rereading::Identity> identity_of(nb::handle owner, Extent extent);

}  // namespace gatherd::python
