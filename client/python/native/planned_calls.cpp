#include "client/python/native/planned_calls.h"

#include <algorithm>

#include "client/python/native/objects.h"
#include "client/python/native/tensor_reader.h"

namespace gatherd::python {
namespace {

struct Plan : client::CallPlan {
  using CallPlan::CallPlan;

  /// Exactly `str`, so that to compare or drop them runs no Python code.
  std::vector<nb::object> names;
};

auto& plans() {
  static auto& all = *new std::array<std::shared_ptr<Plan>, proto::KeySet::slots>;
  return all;
}

bool is_same_name(PyObject* key, const nb::object& name) {
  return key == name.ptr() ||
         (PyUnicode_CheckExact(key) && PyUnicode_Compare(key, name.ptr()) == 0);
}

/// A plan's dict of results, which is only ever copied, and its values.
struct Results {
  nb::object dict;
  std::vector<std::pair<PyObject*, PyObject*>> items;

  explicit Results(const proto::NamedReals& reals) : dict(to_python(reals.to_dict())) {
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t position = 0; PyDict_Next(dict.ptr(), &position, &key, &value) != 0;)
      items.emplace_back(key, value);
  }

  /// A float that nothing else refers to any more can be given a new value unseen.
  void renew(const proto::NamedReals& reals) {
    for (std::size_t index = 0; index < items.size(); ++index) {
      auto& [key, value] = items[index];
      if (Py_REFCNT(value) == 1) {
        reinterpret_cast<PyFloatObject*>(value)->ob_fval = reals[index];
        continue;
      }
      const nb::float_ fresh(reals[index]);
      if (PyDict_SetItem(dict.ptr(), key, fresh.ptr()) != 0) throw nb::python_error();
      value = fresh.ptr();
    }
  }
};

}  // namespace

std::shared_ptr<client::CallPlan> read_by_plan(nb::handle metrics, std::vector<double>& numbers) {
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  Py_ssize_t position = 0;
  if (!PyDict_CheckExact(metrics.ptr()) || PyDict_Next(metrics.ptr(), &position, &key, &value) == 0)
    return nullptr;
  const auto size = static_cast<std::size_t>(PyDict_GET_SIZE(metrics.ptr()));
  auto* const found = std::ranges::find_if(plans(), [&](const auto& plan) {
    return plan && plan->size() == size && is_same_name(key, plan->names[0]);
  });
  if (found == plans().end()) return nullptr;
  // To read a tensor may let another thread change the plans, or the dict.
  std::shared_ptr<Plan> plan = *found;
  numbers.resize(size);
  for (std::size_t index = 0; is_same_name(key, plan->names[index]);) {
    const auto number = PyFloat_CheckExact(value)
                            ? PyFloat_AS_DOUBLE(value)
                            : TensorReader::read_host_float(nb::borrow(value));
    if (!number) break;
    numbers[index] = *number;
    if (++index == size) return plan;
    if (PyDict_Next(metrics.ptr(), &position, &key, &value) == 0) break;
  }
  // It would be tried in vain in every step.
  if (*found == plan) found->reset();
  return nullptr;
}

void make_plan(nb::handle metrics, client::Capture& capture) {
  static std::size_t made = 0;
  const client::CapturedValues& values = capture.values();
  if (values.bytes.size() == 0 || values.bytes.size() > limits::inline_payload_bytes) return;
  auto plan = std::make_shared<Plan>(values.bytes.view(), values.most_bytes);
  proto::Reader in(values.bytes.view());
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t position = 0; PyDict_Next(metrics.ptr(), &position, &key, &value) != 0;) {
    // Another thread may have changed the dict.
    const char* name = in.done() || !PyUnicode_CheckExact(key) ? nullptr : PyUnicode_AsUTF8(key);
    if (name == nullptr || in.trusted_text() != name) return PyErr_Clear();
    in.raw(proto::single_bytes);
    plan->names.push_back(nb::borrow(key));
  }
  if (in.done()) plans()[made++ % plans().size()] = std::move(plan);
}

// Making and hashing the keys would cost several times as much as the rest.
nb::object dict_of(const proto::NamedReals& reals) {
  struct Known {
    proto::SharedKeySet keys;
    /// They take turns, as a caller mostly holds one result until the next has come.
    std::array<std::unique_ptr<Results>, 2> results;
  };
  static auto& all = *new std::array<Known, proto::KeySet::slots>;
  static std::size_t made = 0;
  auto* known = std::ranges::find(all, reals.keys, &Known::keys);
  if (known == all.end()) {
    known = &all[made++ % all.size()];
    *known = {reals.keys, {}};
  }
  // It is taken out, since an allocation may run Python code, and so let another thread in.
  std::unique_ptr<Results> results = std::exchange(known->results[0], std::move(known->results[1]));
  if (results) {
    results->renew(reals);
  } else {
    results = std::make_unique<Results>(reals);
  }
  nb::object copy = nb::steal(PyDict_Copy(results->dict.ptr()));
  if (!copy.is_valid()) throw nb::python_error();
  if (known->keys == reals.keys) known->results[1] = std::move(results);
  return copy;
}

}  // namespace gatherd::python
