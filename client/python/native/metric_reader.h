#pragma once

#include <deque>

#include "client/cpp/accumulation.h"
#include "client/cpp/session.h"
#include "client/python/native/tensor_reader.h"

namespace gatherd::python {

/// What `gatherd.mean` and the others return. Nothing is read until it is passed to a call.
struct Metric {
  proto::Reducer reducer;
  nb::object value;
  nb::object weight;
  nb::object where;
  std::int64_t replicas;
  bool elementwise;
};

/// Reads a mapping of metrics, or an accumulator, into a capture.
class MetricReader {
 public:
  struct Options {
    /// If set, a bad value is reported to it and left out. Otherwise it throws.
    client::Session* skip_to = nullptr;
    bool bare_values_are_elementwise = false;
  };

  MetricReader(client::Capture& capture, Options options) : capture_(capture), options_(options) {}
  MetricReader(const MetricReader&) = delete;
  MetricReader& operator=(const MetricReader&) = delete;
  /// The capture must be submitted by now, if it is going to be.
  ~MetricReader() { tensors_.keep_device_memory_for(capture_.values()); }

  void read(nb::handle metrics);

 private:
  void read_mapping(nb::handle mapping, std::size_t depth);
  void read_item(nb::handle key, nb::handle value, std::size_t depth);
  void read_metric(std::string_view name, const Metric& metric);
  void read_tensors(nb::handle tensors, std::deque<Viewed>& out);

  template <class Read>
  void or_skip(Read read);

  client::Capture& capture_;
  Options options_;
  TensorReader tensors_;
  /// The path of the mapping being read, such as "loss/".
  std::string prefix_;
};

}  // namespace gatherd::python
