#include "client/python/native/frames.h"

#include <Python.h>
#include <dlfcn.h>
#include <frameobject.h>

#include <algorithm>
#include <map>

#include "os/per_process.h"

namespace gatherd::python {
namespace {

using proto::Use;

/// A library's code that tells what a thread does. An empty function stands for all of the file.
struct Sign {
  std::string_view path;
  std::string_view function;
  Use use;
};

/// Of those that are on a stack, the first counts. Those with `training` or `startup` turn
/// gradients off, and must not pass for an evaluation. The latter also run before training has
/// begun.
constexpr std::array<Sign, 22> signs = {{
    {"/torch/_dynamo/convert_frame.py", "", Use::compile},
    {"/torch/_inductor/compile_fx.py", "compile_fx_inner", Use::compile},
    {"/triton/compiler/", "compile", Use::compile},
    {"/jax/_src/compiler.py", "", Use::compile},
    {"/torch/serialization.py", "save", Use::checkpoint},
    {"/torch/distributed/checkpoint/state_dict_saver.py", "", Use::checkpoint},
    {"/safetensors/", "save_file", Use::checkpoint},
    {"-packages/", "save_checkpoint", Use::checkpoint},
    {"-packages/", "_save_checkpoint", Use::checkpoint},
    {"-packages/", "save_pretrained", Use::checkpoint},
    {"/accelerate/", "save_state", Use::checkpoint},
    {"/torch/optim/", "step", Use::training},
    {"/torch/optim/optimizer.py", "wrapper", Use::training},
    {"/torch/autograd/", "backward", Use::training},
    {"/torch/autograd/function.py", "apply", Use::startup},
    {"/torch/nn/utils/clip_grad.py", "", Use::startup},
    {"/torch/amp/grad_scaler.py", "", Use::startup},
    {"/torch/optim/", "", Use::startup},
    {"/torch/utils/data/dataloader.py", "__next__", Use::data},
    {"/torch/utils/data/dataloader.py", "__iter__", Use::data},
    {"/stateful_dataloader.py", "__next__", Use::data},
    {"/stateful_dataloader.py", "__iter__", Use::data},
}};

struct SourceFile {
  /// From where it was imported, which may differ between hosts.
  std::string short_name;
  bool is_own = false;
  std::vector<const Sign*> signs{};
};

/// The bit in which PyTorch keeps a thread's grad mode. It has no way to ask from another thread.
struct GradMode {
  const volatile unsigned char* byte = nullptr;
  unsigned char bit = 0;
};

struct Known {
  std::map<std::string, SourceFile, std::less<>> files;
  /// By thread, with the id of its Python state, since a later thread may get its number.
  std::map<unsigned long, std::pair<std::uint64_t, GradMode>> grad_modes;
  bool has_asked_main_thread = false;
};

std::string_view text_of(PyObject* text) {
  Py_ssize_t size = 0;
  const char* bytes = text != nullptr ? PyUnicode_AsUTF8AndSize(text, &size) : nullptr;
  if (bytes == nullptr) PyErr_Clear();
  return bytes != nullptr ? std::string_view(bytes, static_cast<std::size_t>(size)) : "?";
}

/// Of a module that is imported. It ends in a slash.
std::string_view directory_of(const char* name) {
  PyObject* module = PyDict_GetItemString(PyImport_GetModuleDict(), name);
  const bool is_there = module != nullptr && PyModule_Check(module);
  const std::string_view file =
      text_of(is_there ? PyDict_GetItemString(PyModule_GetDict(module), "__file__") : nullptr);
  return file.find('/') == std::string_view::npos ? "?" : file.substr(0, file.rfind('/') + 1);
}

const SourceFile& file_at(std::string_view path) {
  constexpr std::size_t most_files = 4096;
  auto& files = os::per_process<Known>().files;
  if (const auto known = files.find(path); known != files.end()) return known->second;
  if (files.size() == most_files) files.clear();
  std::string_view name = path;
  PyObject* roots = PySys_GetObject("path");
  for (Py_ssize_t i = 0; roots != nullptr && PyList_Check(roots) && i < PyList_Size(roots); ++i) {
    const std::string root = std::string(text_of(PyList_GetItem(roots, i))) + "/";
    if (root.size() > 1 && path.starts_with(root) && path.size() - root.size() < name.size())
      name = path.substr(root.size());
  }
  SourceFile file{std::string(name), is_own_code(path)};
  for (const Sign& sign : signs) {
    if (path.find(sign.path) != std::string_view::npos) file.signs.push_back(&sign);
  }
  return files.emplace(path, std::move(file)).first->second;
}

PyThreadState* state_of(unsigned long thread) {
  PyThreadState* state = PyInterpreterState_ThreadHead(PyInterpreterState_Get());
  while (state != nullptr && state->thread_id != thread) state = PyThreadState_Next(state);
  return state;
}

/// The layout differs between releases, so it looks for the bit that follows the mode.
GradMode find_grad_mode(void* c10) {
  constexpr int most_bytes = 64;
  const auto state =
      reinterpret_cast<unsigned char* (*)()>(dlsym(c10, "_ZN3c1013AutogradState13get_tls_stateEv"));
  const auto get = reinterpret_cast<bool (*)()>(dlsym(c10, "_ZN3c108GradMode10is_enabledEv"));
  const auto set = reinterpret_cast<void (*)(bool)>(dlsym(c10, "_ZN3c108GradMode11set_enabledEb"));
  if (state == nullptr || get == nullptr || set == nullptr) return {};
  const bool was_enabled = get();
  GradMode mode;
  for (int offset = 0; offset < most_bytes && mode.bit == 0; ++offset) {
    mode.byte = state() + offset;
    set(true);
    const unsigned char enabled = *mode.byte;
    set(false);
    mode.bit = static_cast<unsigned char>(enabled & ~*mode.byte);
  }
  set(was_enabled);
  return mode;
}

bool is_without_gradients(PyThreadState* state) {
  auto& known = os::per_process<Known>();
  const auto found = known.grad_modes.find(state->thread_id);
  if (found != known.grad_modes.end()) {
    const auto& [id, mode] = found->second;
    return id == PyThreadState_GetID(state) && mode.bit != 0 && (*mode.byte & mode.bit) == 0;
  }
  // PyTorch may be imported after `connect`.
  if (!known.has_asked_main_thread && directory_of("torch.nn") != "?") {
    known.has_asked_main_thread = true;
    Py_AddPendingCall([](void*) { return expose_grad_mode(), 0; }, nullptr);
  }
  return false;
}

}  // namespace

bool is_own_code(std::string_view path) {
  const auto has = [&](std::string_view part) { return path.find(part) != std::string_view::npos; };
  return !path.starts_with(directory_of("os")) && !path.starts_with(directory_of("gatherd")) &&
         !has("-packages/") && !has("<frozen") && !has("<eval_with_key>") &&
         !has("/torchinductor_") && !has("/gatherd/_exec/");
}

void expose_grad_mode() {
  void* c10 = dlopen("libc10.so", RTLD_LAZY | RTLD_NOLOAD);
  if (c10 == nullptr) return;
  os::per_process<Known>().grad_modes[PyThread_get_thread_ident()] = {
      PyThreadState_GetID(PyThreadState_Get()), find_grad_mode(c10)};
}

worker::Glance glance_at(unsigned long thread) {
  constexpr int most_frames = 1000;
  PyThreadState* state = state_of(thread);
  if (state == nullptr) return {};
  // To make a frame's object could start the collector, and so run the program's code on this
  // thread.
  const int collects = PyGC_Disable();
  worker::Glance glance;
  const Sign* first = signs.end();
  PyFrameObject* frame = PyThreadState_GetFrame(state);
  bool has_own_line = false;
  for (int depth = 0; frame != nullptr && depth < most_frames; ++depth) {
    PyCodeObject* code = PyFrame_GetCode(frame);
    const SourceFile& file = file_at(text_of(code->co_filename));
    const std::string_view function = text_of(code->co_name);
    for (const Sign* sign : file.signs) {
      // An optimizer imports the compiler, which takes seconds.
      if (sign->function.empty() ? function != "<module>" : sign->function == function)
        first = std::min(first, sign);
    }
    // A program that is installed as a package has no own line, and then its innermost one counts.
    if (!has_own_line && (file.is_own || depth == 0)) {
      glance.line = {file.short_name, std::max(PyFrame_GetLineNumber(frame), 0),
                     std::string(function)};
      has_own_line = file.is_own;
    }
    Py_DECREF(code);
    PyFrameObject* outer = PyFrame_GetBack(frame);
    Py_DECREF(frame);
    frame = outer;
  }
  Py_XDECREF(frame);
  if (collects != 0) PyGC_Enable();
  const bool has_sign = first != signs.end();
  glance.trains = has_sign && (first->use == Use::training || first->use == Use::data);
  if (has_sign && first->use != Use::startup) glance.line.use = first->use;
  if ((!has_sign || first->use == Use::data) && is_without_gradients(state))
    glance.line.use = Use::evaluation;
  return glance;
}

}  // namespace gatherd::python
