#include "client/python/native/metric_reader.h"

#include <fmt/format.h>

#include <algorithm>

#include "proto/text.h"

namespace gatherd::python {
namespace {

using proto::Reducer;

constexpr std::size_t deepest_nesting = 16;
/// Above this, reading a tensor takes long enough to let other threads run.
constexpr std::int64_t most_elements_under_gil = 1 << 17;

bool is_mapping(nb::handle object) {
  if (PyDict_Check(object.ptr())) return true;
  return (Py_TYPE(object.ptr())->tp_flags & Py_TPFLAGS_MAPPING) != 0;
}

}  // namespace

template <class Read>
void MetricReader::or_skip(Read read) {
  try {
    read();
  } catch (const Error& error) {
    if (options_.skip_to == nullptr) throw;
    options_.skip_to->skip_values(error);
  }
}

void MetricReader::read(nb::handle metrics) {
  if (is_mapping(metrics)) return read_mapping(metrics, 0);
  if (!nb::isinstance<client::Accumulation>(metrics)) {
    throw UnsupportedType(
        fmt::format("metrics must be a dict or an Accumulator, not {}", class_name(metrics)));
  }
  or_skip([&] { nb::cast<client::Accumulation&>(metrics).copy_into(capture_); });
}

void MetricReader::read_mapping(nb::handle mapping, std::size_t depth) {
  nb::object dict = nb::borrow(mapping);
  // A subclass such as OrderedDict may have an order of its own.
  if (!PyDict_CheckExact(dict.ptr()))
    dict = nb::handle(reinterpret_cast<PyObject*>(&PyDict_Type))(mapping);
  const std::size_t prefix_size = prefix_.size();
  const bool takes_short_cuts = depth == 0 && !options_.bare_values_are_elementwise;
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t position = 0; PyDict_Next(dict.ptr(), &position, &key, &value) != 0;) {
    if (takes_short_cuts && PyFloat_CheckExact(value) && PyUnicode_CheckExact(key) &&
        PyUnicode_IS_COMPACT_ASCII(key)) {
      const std::string_view name(static_cast<const char*>(PyUnicode_DATA(key)),
                                  static_cast<std::size_t>(PyUnicode_GET_LENGTH(key)));
      or_skip([&] { capture_.add_number(name, PyFloat_AS_DOUBLE(value), true); });
      continue;
    }
    or_skip([&] { read_item(key, value, depth); });
    if (prefix_.size() != prefix_size) prefix_.resize(prefix_size);
  }
}

void MetricReader::read_item(nb::handle key, nb::handle value, std::size_t depth) {
  // Integer keys are common in nested dicts, such as one value per class.
  const nb::object key_text = depth > 0 && PyLong_Check(key.ptr()) ? nb::str(key) : nb::borrow(key);
  std::string_view name = text_of(key_text, "a metric's name");
  if (depth > 0) name = prefix_.append(name);
  if (PyFloat_CheckExact(value.ptr()) && !options_.bare_values_are_elementwise) {
    return capture_.add_number(name, PyFloat_AS_DOUBLE(value.ptr()));
  }
  if (value.is_none()) return capture_.add(name, proto::Partial{});
  // From here on other Python code may run, and change the dict.
  const nb::object held = nb::borrow(value);
  static const nb::handle metric_type = nb::type<Metric>();
  if (value.type().is(metric_type)) return read_metric(name, *nb::inst_ptr<Metric>(value));
  if (!is_mapping(value)) {
    if (const auto number = options_.bare_values_are_elementwise
                                ? std::nullopt
                                : TensorReader::read_host_float(value)) {
      return capture_.add_number(name, *number);
    }
    return read_metric(name, {Reducer::mean, held, nb::none(), nb::none(), 1,
                              options_.bare_values_are_elementwise});
  }
  if (depth == deepest_nesting) {
    throw InvalidData(
        fmt::format("key {}: dicts are nested more than {} deep", quote(name), deepest_nesting));
  }
  if (depth == 0) prefix_ = name;
  prefix_ += '/';
  read_mapping(value, depth + 1);
}

void MetricReader::read_tensors(nb::handle tensors, std::deque<Viewed>& out) {
  for (const nb::handle tensor : tensors) {
    if (!tensor.is_none()) tensors_.read(tensor, out.emplace_back());
  }
}

void MetricReader::read_metric(std::string_view name, const Metric& metric) {
  client::Measurement measurement{
      .reducer = metric.reducer, .replicas = metric.replicas, .elementwise = metric.elementwise};
  Viewed value;
  std::optional<Viewed> weight;
  std::optional<Viewed> where;
  std::optional<std::deque<Viewed>> list;
  std::vector<TensorView> views;
  try {
    if (metric.reducer == Reducer::norm && PyTuple_CheckExact(metric.value.ptr())) {
      read_tensors(metric.value, list.emplace());
      for (const Viewed& tensor : *list) views.push_back(tensor.view);
      measurement.values = views;
    } else if (!metric.value.is_none()) {
      tensors_.read(metric.value, value);
      measurement.values = {&value.view, 1};
    }
    if (value.beyond_int64 &&
        tensor::domain_of(metric.reducer, DType::i64) != proto::Domain::real) {
      throw InvalidData("the integer overflows int64; pass a float instead");
    }
    if (!metric.weight.is_none()) tensors_.read(metric.weight, weight.emplace());
    if (!metric.where.is_none()) tensors_.read(metric.where, where.emplace());
  } catch (const Error&) {
    client::rethrow_for_key(name);
  }
  if (weight) measurement.weight = &weight->view;
  if (where) measurement.where = &where->view;
  const bool takes_long = std::ranges::any_of(measurement.values, [](const TensorView& view) {
    return view.device == cpu && view.shape.element_count() > most_elements_under_gil;
  });
  {
    const Unlocked unlocked(takes_long);
    capture_.add(name, measurement);
  }
  if (!capture_.has_device_work()) tensors_.release_host_memory();
}

}  // namespace gatherd::python
