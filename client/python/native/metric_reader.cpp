#include "client/python/native/metric_reader.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "client/python/native/planned_calls.h"

namespace gatherd::python {
namespace {

constexpr std::size_t deepest_nesting = 16;
/// Above this, reading a tensor takes long enough to let other threads run.
constexpr std::int64_t most_elements_under_gil = 1 << 17;

bool is_mapping(nb::handle object) {
  if (PyDict_Check(object.ptr())) return true;
  return (Py_TYPE(object.ptr())->tp_flags & Py_TPFLAGS_MAPPING) != 0;
}

std::vector<double> levels_of(nb::handle q) {
  const auto level_of = [](nb::handle number) {
    const double level = PyFloat_AsDouble(number.ptr());
    if (PyErr_Occurred() == nullptr) return level;
    PyErr_Clear();
    throw UnsupportedType(fmt::format("q must hold numbers, not {}", class_name(number)));
  };
  const nb::object items = nb::steal(PySequence_Tuple(q.ptr()));
  if (!items.is_valid()) {
    PyErr_Clear();
    return {level_of(q)};
  }
  std::vector<double> levels;
  for (const nb::handle item : items) levels.push_back(level_of(item));
  return levels;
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
  std::vector<double>& numbers = capture_.spare_numbers();
  const auto plan = options_.bare_values_are_elementwise ? nullptr : read_by_plan(metrics, numbers);
  plan ? capture_.add_numbers(*plan, numbers) : read_without_plan(metrics);
}

void MetricReader::read_without_plan(nb::handle metrics) {
  if (is_mapping(metrics)) {
    const bool may_plan = PyDict_CheckExact(metrics.ptr()) && !options_.bare_values_are_elementwise;
    read_mapping(metrics, 0);
    if (may_plan && std::cmp_equal(plain_numbers_, PyDict_GET_SIZE(metrics.ptr())) &&
        capture_.key_count() == plain_numbers_)
      make_plan(metrics, capture_);
    return;
  }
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
  const bool allows_short_cuts = depth == 0 && !options_.bare_values_are_elementwise;
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t position = 0; PyDict_Next(dict.ptr(), &position, &key, &value) != 0;) {
    // To read a value may run Python code, and so change the dict.
    const nb::object held_key = nb::borrow(key);
    const nb::object held_value = nb::borrow(value);
    const bool has_plain_key =
        allows_short_cuts && PyUnicode_CheckExact(key) && PyUnicode_IS_COMPACT_ASCII(key);
    const bool is_tried = has_plain_key && TensorReader::is_of_the_last_tensors_type(value);
    auto number = is_tried ? TensorReader::read_host_float(value) : std::nullopt;
    if (has_plain_key && PyFloat_CheckExact(value)) number = PyFloat_AS_DOUBLE(value);
    if (number) {
      const std::string_view name(static_cast<const char*>(PyUnicode_DATA(key)),
                                  static_cast<std::size_t>(PyUnicode_GET_LENGTH(key)));
      or_skip([&] { capture_.add_number(name, *number, true); });
      ++plain_numbers_;
      continue;
    }
    or_skip([&] { read_item(key, value, depth, is_tried); });
    if (prefix_.size() != prefix_size) prefix_.resize(prefix_size);
  }
}

void MetricReader::read_item(nb::handle key, nb::handle value, std::size_t depth,
                             bool is_no_host_float) {
  // Integer keys are common in nested dicts, such as one value per class.
  const nb::object key_text = depth > 0 && PyLong_Check(key.ptr()) ? nb::str(key) : nb::borrow(key);
  std::string_view name = text_of(key_text, "a metric's name");
  if (depth > 0) name = prefix_.append(name);
  if (PyFloat_CheckExact(value.ptr()) && !options_.bare_values_are_elementwise) {
    plain_numbers_ += depth == 0 ? 1 : 0;
    return capture_.add_number(name, PyFloat_AS_DOUBLE(value.ptr()));
  }
  if (value.is_none()) return capture_.add(name, proto::Partial{});
  static const nb::handle metric_type = nb::type<Metric>();
  if (value.type().is(metric_type)) return read_metric(name, *nb::inst_ptr<Metric>(value));
  if (PyUnicode_Check(value.ptr())) return read_text(name, value);
  if (!is_mapping(value)) {
    if (const auto number = is_no_host_float || options_.bare_values_are_elementwise
                                ? std::nullopt
                                : TensorReader::read_host_float(value)) {
      plain_numbers_ += depth == 0 ? 1 : 0;
      return capture_.add_number(name, *number);
    }
    // By this an adapter says why a key has no value.
    if (PyExceptionInstance_Check(value.ptr()) != 0 &&
        nb::isinstance(value, nb::module_::import_("gatherd._errors").attr("InvalidData"))) {
      const std::string reason = clip(printable(nb::str(value).c_str()), 500);
      return capture_.add(name, proto::Partial{.state = proto::Spoiled{reason}});
    }
    return read_metric(
        name, {.value = nb::borrow(value), .elementwise = options_.bare_values_are_elementwise});
  }
  if (depth == deepest_nesting) {
    throw InvalidData(
        fmt::format("key {}: dicts are nested more than {} deep", quote(name), deepest_nesting));
  }
  if (depth == 0) prefix_ = name;
  prefix_ += '/';
  read_mapping(value, depth + 1);
}

void MetricReader::read_text(std::string_view name, nb::handle text) {
  if (text.is_none()) return capture_.add(name, proto::Partial{});
  std::string_view utf8;
  try {
    utf8 = text_of(text, "a text");
  } catch (const Error&) {
    client::rethrow_for_key(name);
  }
  capture_.add_text(name, utf8);
}

void MetricReader::read_metric(std::string_view name, const Metric& metric) {
  const proto::ReducerSpec& spec = spec_of(metric.reducer);
  if (spec.fold == proto::Fold::text) return read_text(name, metric.value);
  client::Measurement measurement{
      .reducer = metric.reducer, .replicas = metric.replicas, .elementwise = metric.elementwise};
  std::vector<double> levels;
  std::optional<PieceReader> reader;
  try {
    if (spec.options.has(proto::Option::q)) {
      measurement.q = levels = levels_of(metric.option);
    } else if (spec.finish == proto::Finish::layer) {
      measurement.omitted = static_cast<std::uint8_t>(integer_of(metric.option, "what is omitted"));
    } else if (!metric.option.is_none()) {
      measurement.then = text_of(metric.option, "then");
    }
    // With a mask, the same tensor again may well be other elements.
    const bool may_replace =
        metric.reducer == proto::Reducer::norm && metric.where.is_none() && options_.rereading;
    measurement.pieces = reader.emplace(tensors_, metric, may_replace).pieces();
    if (may_replace) {
      const auto reading = options_.rereading().read(name, reader->take_identities());
      if (!reading)
        return capture_.add(
            name, proto::Partial{.state = proto::Spoiled{client::Rereading::overlap_text}});
      measurement.reading = *reading;
    }
  } catch (const Error&) {
    client::rethrow_for_key(name);
  }
  {
    const Unlocked unlocked(reader->host_elements() > most_elements_under_gil);
    capture_.add(name, measurement);
  }
  if (!capture_.has_device_work()) tensors_.release_host_memory();
}

}  // namespace gatherd::python
