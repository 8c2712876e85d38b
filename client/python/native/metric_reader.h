#pragma once

#include "client/cpp/session.h"
#include "client/cpp/values/accumulation.h"
#include "client/python/native/piece_reader.h"

namespace gatherd::python {

/// Reads a mapping of metrics, or an accumulator, into a capture.
class MetricReader {
 public:
  struct Options {
    /// If set, a bad value is reported to it and left out. Otherwise it throws.
    client::Session* skip_to = nullptr;
    bool bare_values_are_elementwise = false;
    /// Null if no other call can fold with this one.
    std::function<client::Rereading&()> rereading{};
  };

  MetricReader(client::Capture& capture, Options options)
      : capture_(capture), options_(std::move(options)) {}
  MetricReader(const MetricReader&) = delete;
  MetricReader& operator=(const MetricReader&) = delete;
  /// The capture must be submitted by now, if it is going to be.
  ~MetricReader() { tensors_.keep_device_memory_for(capture_.submitted()); }

  void read(nb::handle metrics);
  /// For a caller that has tried `read_by_plan`.
  void read_without_plan(nb::handle metrics);

 private:
  void read_mapping(nb::handle mapping, std::size_t depth);
  void read_item(nb::handle key, nb::handle value, std::size_t depth, bool is_no_host_float);
  void read_metric(std::string_view name, const Metric& metric);
  void read_text(std::string_view name, nb::handle text);

  template <class Read>
  void or_skip(Read read);

  client::Capture& capture_;
  Options options_;
  TensorReader tensors_;
  /// The path of the mapping being read, such as "loss/".
  std::string prefix_;
  /// Of the outermost mapping.
  std::size_t plain_numbers_ = 0;
};

}  // namespace gatherd::python
