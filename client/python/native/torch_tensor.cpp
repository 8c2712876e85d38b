#include "client/python/native/torch_tensor.h"

#include <dlfcn.h>

namespace gatherd::python {
namespace {

struct TorchLibrary {
  bool was_sought = false;
  void (*describe)(const void* tensor, dlpack::Tensor* out, bool is_read_only) = nullptr;
  bool (*is_negated)(const void* tensor) = nullptr;
  /// Of the `at::Tensor` in its Python object, or 0.
  std::size_t offset = 0;
};

TorchLibrary torch_library;

/// An `at::Tensor` is one pointer, which `_cdata` tells. Its place differs between releases.
std::size_t offset_in(nb::handle object) {
  const nb::object address = nb::getattr(object, "_cdata", nb::none());
  const void* wanted = PyLong_CheckExact(address.ptr()) ? PyLong_AsVoidPtr(address.ptr()) : nullptr;
  const auto* words = reinterpret_cast<const void* const*>(object.ptr());
  const auto count = static_cast<std::size_t>(Py_TYPE(object.ptr())->tp_basicsize) / sizeof(void*);
  for (std::size_t word = sizeof(PyObject) / sizeof(void*); wanted != nullptr && word < count;
       ++word) {
    if (words[word] == wanted) return word * sizeof(void*);
  }
  return 0;
}

void seek_library(nb::handle object) {
  torch_library.was_sought = true;
  void* handle = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return;
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(handle, name));
    return function != nullptr;
  };
  if (find(torch_library.describe, "_ZN2at17toDLPackNonOwningERKNS_6TensorEP8DLTensorb") &&
      find(torch_library.is_negated, "_ZN2at6native6is_negERKNS_6TensorE"))
    torch_library.offset = offset_in(object);
}

}  // namespace

std::optional<TorchTensor> TorchTensor::in(nb::handle object) {
  if (!torch_library.was_sought) seek_library(object);
  if (torch_library.offset == 0) return std::nullopt;
  return TorchTensor(reinterpret_cast<const char*>(object.ptr()) + torch_library.offset);
}

bool TorchTensor::describe(dlpack::Tensor& out) const try {
  torch_library.describe(tensor_, &out, true);
  return true;
} catch (const std::exception&) {
  return false;
}

bool TorchTensor::is_negated() const { return torch_library.is_negated(tensor_); }

}  // namespace gatherd::python
