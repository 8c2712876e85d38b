#pragma once

#include "client/python/native/python.h"
#include "proto/reducers.h"

namespace gatherd::python {

/// What `gatherd.mean` and the others return. Nothing is read or checked until it is passed to a
/// call, so that a mistake costs `log` only that key.
struct Metric {
  proto::Reducer reducer = proto::Reducer::mean;
  nb::object value = nb::none();
  nb::object weight = nb::none();
  nb::object where = nb::none();
  std::optional<std::int64_t> replicas{};
  bool elementwise = false;
  /// `then`, `q`, or what a layer's statistics omit.
  nb::object option = nb::none();
};

}  // namespace gatherd::python
