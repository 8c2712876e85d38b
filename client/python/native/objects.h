#pragma once

#include <functional>
#include <vector>

#include "client/python/native/python.h"
#include "gatherd/value.h"
#include "proto/key_set.h"

namespace gatherd::python {

/// Converts Python objects. The arrays in its values point into memory that it keeps alive.
class ObjectReader {
 public:
  /// Throws `UnsupportedType` or `InvalidArgument`.
  Value read(nb::handle object) { return read(object, 0); }

  /// Also accepts other libraries' tensors, and lists of numbers.
  Array read_array(nb::handle object, const std::function<void()>& keep_waiting);

 private:
  Value read(nb::handle object, std::size_t depth);
  List read_items(nb::handle sequence, std::size_t depth);
  std::optional<Array> read_own_array(nb::handle object);

  std::vector<nb::object> owners_;
};

/// Arrays are not copied, and come out writable: nothing else may use the value's memory later.
nb::object to_python(const Value& value);

}  // namespace gatherd::python
