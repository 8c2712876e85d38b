#pragma once

#include <vector>

#include "client/cpp/values/capture.h"
#include "client/python/native/dlpack_abi.h"
#include "client/python/native/python.h"
#include "client/python/native/tensor_facts.h"

namespace gatherd::python {

/// A number or a tensor. The view of a number points at `number`, so this must not move.
struct Viewed {
  TensorView view;
  std::uint64_t number = 0;
  /// A Python integer that only a float can hold.
  bool beyond_int64 = false;
  /// A PyTorch tensor's, if the reading has asked for it.
  nb::object storage;
};

/// Makes views of Python numbers and tensors, and keeps their memory alive.
class TensorReader {
 public:
  /// Throws `UnsupportedType` or `InvalidData`.
  void read(nb::handle object, Viewed& out);

  /// The first way that `read` tries, with no call of Python code. False for all that needs one.
  bool read_quickly(nb::handle object, Viewed& out);
  /// The second. Unless it `may_copy`, false for a tensor on a device where the shim cannot run.
  bool read_through_helper(nb::handle object, Viewed& out, bool may_copy);

  /// By its type alone: a PyTorch tensor that wraps no other, or the like.
  static bool is_plain_tensor(nb::handle object);
  /// A quick guess at `is_plain_tensor`, which is never true wrongly.
  static bool is_of_the_last_tensors_type(nb::handle object);
  static bool is_torch_tensor(nb::handle object);
  /// By its type alone: a DTensor, a JAX array, or a collection other than a list or a tuple.
  static bool has_parts(nb::handle object);

  /// A short cut for a tensor that is one float on the host. Empty for anything else.
  static std::optional<double> read_host_float(nb::handle object);

  /// Keeps an object that views point into, until they are read or their kernels are queued.
  nb::handle hold(nb::object owner) { return host_owners_.emplace_back(std::move(owner)); }

  DdpTensors& ddp() { return ddp_; }

  /// Lets go of host memory, which was read by now.
  void release_host_memory() { host_owners_.clear(); }

  /// Keeps device memory until `calls` are ready, for owners that might not free it in stream
  /// order.
  void keep_device_memory_for(const client::DeviceCalls& calls);

 private:
  void guard_against_reuse(nb::handle tensor, Viewed& viewed);
  static bool read_number(nb::handle object, Viewed& out);
  static bool read_through_table(const dlpack::ExchangeTable& table, nb::handle object,
                                 TensorView& out);
  bool read_buffer(nb::handle object, TensorView& out);
  static void read_capsule(nb::handle capsule, TensorView& out);

  DdpTensors ddp_;
  std::vector<nb::object> host_owners_;
  std::vector<nb::object> device_owners_;
  /// From `_arrays.stream_to_record`, for the device that was last used.
  nb::object torch_stream_;
  int device_of_stream_ = -1;
};

/// Of a PyTorch tensor, asked for once. Not valid if it has none.
nb::handle storage_of(nb::handle tensor, Viewed& viewed);

/// Empty if the shim can run on that device.
std::string shim_problem(int device);

}  // namespace gatherd::python
