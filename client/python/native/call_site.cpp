#include "client/python/native/call_site.h"

#include <frameobject.h>

#include <array>

namespace gatherd::python {
namespace {

std::string& package_directory() {
  static std::string& directory = *new std::string;
  return directory;
}

int instruction_of(PyFrameObject* frame) {
#if PY_VERSION_HEX >= 0x030B0000
  return PyFrame_GetLasti(frame);
#else
  return frame->f_lasti;
#endif
}

/// Python finds a line by scanning its function, which would be most of the cost of `log`.
std::optional<CallSite> site_outside_package(PyFrameObject* frame) {
  struct Known {
    /// Owned, so that the file's name stays valid and the address is no other code's.
    PyCodeObject* code = nullptr;
    int instruction = 0;
    std::optional<CallSite> site;
  };
  static std::array<Known, 61> cache;
  PyCodeObject* code = PyFrame_GetCode(frame);
  const int instruction = instruction_of(frame);
  Known& known =
      cache[(std::hash<void*>()(code) + static_cast<std::size_t>(instruction)) % cache.size()];
  if (known.code != code || known.instruction != instruction) {
    const char* file = PyUnicode_AsUTF8(code->co_filename);
    if (file == nullptr) PyErr_Clear();
    const CallSite site(file != nullptr ? file : "", PyFrame_GetLineNumber(frame));
    known.instruction = instruction;
    known.site = site.file.starts_with(package_directory()) ? std::nullopt : std::optional(site);
  }
  const auto site = known.site;
  Py_XDECREF(std::exchange(known.code, code));
  return site;
}

}  // namespace

CallSite caller(nb::handle frame) {
  nb::object current =
      nb::borrow(frame.is_valid() ? frame.ptr() : reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  while (current.is_valid() && PyFrame_Check(current.ptr())) {
    auto* raw = reinterpret_cast<PyFrameObject*>(current.ptr());
    if (const auto site = site_outside_package(raw)) return *site;
    current = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetBack(raw)));
  }
  return {"", 0};
}

void set_package_directory(std::string directory) { package_directory() = std::move(directory); }

}  // namespace gatherd::python
