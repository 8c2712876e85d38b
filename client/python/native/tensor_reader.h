#pragma once

#include <vector>

#include "client/cpp/capture.h"
#include "client/python/native/dlpack_abi.h"
#include "client/python/native/python.h"

namespace gatherd::python {

/// A number or a tensor. The view of a number points at `number`, so this must not move.
struct Viewed {
  TensorView view;
  std::uint64_t number = 0;
  /// A Python integer that only a float can hold.
  bool beyond_int64 = false;
};

/// Makes views of Python numbers and tensors, and keeps their memory alive.
class TensorReader {
 public:
  /// Throws `UnsupportedType` or `InvalidData`.
  void read(nb::handle object, Viewed& out);

  /// A short cut for a tensor that is one float on the host. Empty for anything else.
  static std::optional<double> read_host_float(nb::handle object);

  /// Lets go of host memory, which was read by now.
  void release_host_memory() { host_owners_.clear(); }

  /// Keeps device memory until `values` are ready, for owners that might not free it in stream
  /// order.
  void keep_device_memory_for(const client::CapturedValues& values);

 private:
  static bool read_number(nb::handle object, Viewed& out);
  static bool read_through_table(const dlpack::ExchangeTable& table, nb::handle object,
                                 TensorView& out);
  bool read_buffer(nb::handle object, TensorView& out);
  void read_through_helper(nb::handle object, Viewed& out);
  static void read_capsule(nb::handle capsule, TensorView& out);

  std::vector<nb::object> host_owners_;
  std::vector<nb::object> device_owners_;
};

/// Empty if the shim can run on that device.
std::string shim_problem(int device);

}  // namespace gatherd::python
