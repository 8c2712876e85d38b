#include "client/python/native/python.h"

#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <cmath>
#include <typeinfo>

#include "base/secrets.h"
#include "base/text.h"

namespace gatherd::python {
namespace {

thread_local PyThreadState* released_state = nullptr;

/// Before 3.14, Python ends a daemon thread that asks for the GIL during shutdown by unwinding its
/// stack, which would abort the process at the first destructor. Such a thread stays here instead.
void reacquire(PyThreadState* state) {
  try {
    PyEval_RestoreThread(state);
  } catch (...) {
    while (true) pause();
  }
}

const char* python_class_of(const Error& error) {
  const std::array<std::pair<const std::type_info*, const char*>, 8> classes = {
      {{&typeid(Mismatch), "Mismatch"},
       {&typeid(Timeout), "Timeout"},
       {&typeid(TooLarge), "TooLarge"},
       {&typeid(RankLost), "RankLost"},
       {&typeid(ChiefLost), "ChiefLost"},
       {&typeid(Refused), "Refused"},
       {&typeid(InvalidArgument), "InvalidArgument"},
       {&typeid(UnsupportedType), "UnsupportedType"}}};
  for (const auto& [type, name] : classes) {
    if (typeid(error) == *type) return name;
  }
  return dynamic_cast<const InvalidData*>(&error) != nullptr ? "InvalidData" : "Error";
}

void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    nb::list ranks;
    for (const Rank rank : error.ranks()) ranks.append(rank);
    const nb::object type = nb::module_::import_("gatherd._errors").attr(python_class_of(error));
    PyErr_SetObject(type.ptr(), type(to_str(error.what()), ranks).ptr());
  }
}

std::string message_of(const nb::python_error& error) {
  const nb::object text = nb::steal(PyObject_Str(error.value().ptr()));
  const char* utf8 = text.is_valid() ? PyUnicode_AsUTF8(text.ptr()) : nullptr;
  if (utf8 == nullptr) PyErr_Clear();
  const std::string message = redacted(utf8 != nullptr ? utf8 : "");
  return clip(printable(message.substr(0, message.find('\n'))), 500);
}

}  // namespace

Unlocked::Unlocked(bool release) {
  if (!release) return;
  state_ = PyEval_SaveThread();
  outer_state_ = std::exchange(released_state, state_);
}

Unlocked::~Unlocked() {
  if (state_ == nullptr) return;
  released_state = outer_state_;
  reacquire(state_);
}

void check_signals() {
  // Handlers run only in the main thread, and the others need not disturb it.
  if (released_state == nullptr || gettid() != getpid()) return;
  PyThreadState* state = std::exchange(released_state, nullptr);
  reacquire(state);
  std::exception_ptr raised;
  if (PyErr_CheckSignals() != 0) raised = std::make_exception_ptr(nb::python_error());
  released_state = PyEval_SaveThread();
  if (raised) std::rethrow_exception(raised);
}

nb::object helper(Helpers module, const char* name) {
  constexpr std::array names = {"gatherd._arrays", "gatherd._pieces", "gatherd._framework_reduce",
                                "gatherd._sharding.ddp"};
  // Not a guarded static: the import may release the GIL, and deadlock on the guard.
  static std::array<PyObject*, names.size()> modules{};
  const auto index = static_cast<std::size_t>(module);
  if (modules[index] == nullptr)
    modules[index] = nb::module_::import_(names[index]).release().ptr();
  return nb::handle(modules[index]).attr(name);
}

void translate_errors() { nb::register_exception_translator(translate); }

void rethrow_as_error(const nb::python_error& error) {
  if (!error.matches(PyExc_Exception)) throw;
  if (error.matches(PyExc_TypeError)) throw UnsupportedType(message_of(error));
  throw InvalidData(describe(error));
}

std::string describe(const nb::python_error& error) {
  const std::string message = message_of(error);
  return class_name(error.value()) + (message.empty() ? "" : ": " + message);
}

std::string class_name(nb::handle object) { return printable(Py_TYPE(object.ptr())->tp_name); }

std::string_view text_of(nb::handle object, std::string_view what) {
  if (!PyUnicode_Check(object.ptr())) {
    throw UnsupportedType(fmt::format("{} must be a str, not {}", what, class_name(object)));
  }
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(object.ptr(), &size);
  if (text == nullptr) {
    PyErr_Clear();
    throw InvalidArgument(fmt::format("{} has a lone surrogate, which UTF-8 cannot hold", what));
  }
  return {text, static_cast<std::size_t>(size)};
}

std::int64_t integer_of(nb::handle object, std::string_view what) {
  int overflow = 0;
  const std::int64_t number = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  if (number == -1 && PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    throw UnsupportedType(fmt::format("{} must be an integer, not {}", what, class_name(object)));
  }
  if (overflow != 0) throw UnsupportedType(fmt::format("{} does not fit in 64 bits", what));
  return number;
}

std::int64_t step_of(nb::handle object) {
  if (PyLong_Check(object.ptr())) return integer_of(object, "step");
  const nb::object index = nb::steal(PyNumber_Index(object.ptr()));
  if (index.is_valid()) return integer_of(index, "step");
  PyErr_Clear();
  const double real = PyFloat_AsDouble(object.ptr());
  if (PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    return integer_of(object, "step");
  }
  if (real != std::floor(real) || std::fabs(real) >= 0x1p63) {
    throw UnsupportedType(
        fmt::format("step must be an integer, not {} {}", class_name(object), real));
  }
  return static_cast<std::int64_t>(real);
}

std::optional<Rank> rank_of(nb::handle object, std::string_view what) {
  if (object.is_none()) return std::nullopt;
  const std::int64_t number = integer_of(object, what);
  if (!std::in_range<Rank>(number))
    throw InvalidArgument(fmt::format("{} cannot be {}", what, number));
  return static_cast<Rank>(number);
}

std::optional<Seconds> seconds_of(nb::handle object, std::string_view what) {
  if (object.is_none()) return std::nullopt;
  const bool is_timedelta = nb::hasattr(object, "total_seconds");
  const double seconds =
      PyFloat_AsDouble((is_timedelta ? object.attr("total_seconds")() : nb::borrow(object)).ptr());
  if (PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    throw UnsupportedType(
        fmt::format("{} must be a number of seconds, not {}", what, class_name(object)));
  }
  return Seconds(seconds);
}

nb::str to_str(std::string_view text) {
  PyObject* decoded =
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

}  // namespace gatherd::python
