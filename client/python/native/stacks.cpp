#include "client/python/native/stacks.h"

#include <Python.h>

#include <atomic>

#include "base/json.h"
#include "client/python/native/frames.h"
#include "gatherd/error.h"
#include "os/per_process.h"

namespace gatherd::python {
namespace {

struct Describers {
  std::atomic<int> under_way = 0;
  std::atomic<bool> stopped = false;
};

/// No object here has a destructor that needs the GIL, as Python may end this thread by unwinding.
std::string ask_interpreter(unsigned long thread) {
  std::string text;
  const PyGILState_STATE state = PyGILState_Ensure();
  PyObject* module = PyImport_ImportModule("gatherd._host");
  PyObject* bytes =
      module != nullptr ? PyObject_CallMethod(module, "describe", "k", thread) : nullptr;
  if (bytes != nullptr && PyBytes_Check(bytes))
    text.assign(PyBytes_AsString(bytes), static_cast<std::size_t>(PyBytes_Size(bytes)));
  PyErr_Clear();
  Py_XDECREF(bytes);
  Py_XDECREF(module);
  PyGILState_Release(state);
  return text;
}

/// Runs `work` unless the interpreter is about to end.
template <class Work>
void unless_stopped(Work work) {
  auto& describers = os::per_process<Describers>();
  ++describers.under_way;
  if (!describers.stopped && Py_IsInitialized() != 0) work();
  --describers.under_way;
}

/// Keeps a thread's Python state from one glance to the next. To make one takes a lock that a fork
/// at that moment would leave locked in the child.
class LastingState {
 public:
  LastingState() {
    PyGILState_Ensure();
    PyEval_SaveThread();
  }
  LastingState(const LastingState&) = delete;
  LastingState& operator=(const LastingState&) = delete;
  ~LastingState() {
    unless_stopped([] {
      PyEval_RestoreThread(PyGILState_GetThisThreadState());
      PyGILState_Release(PyGILState_UNLOCKED);
    });
  }
};

}  // namespace

std::function<worker::Glance()> glancer() {
  expose_grad_mode();
  return [thread = PyThread_get_thread_ident()] {
    worker::Glance glance;
    unless_stopped([&] {
      thread_local const LastingState lasting;
      const PyGILState_STATE state = PyGILState_Ensure();
      try {
        glance = glance_at(thread);
      } catch (const std::bad_alloc&) {
        glance = {};
      }
      PyGILState_Release(state);
    });
    return glance;
  };
}

std::function<proto::Stack()> stack_describer() {
  return [thread = PyThread_get_thread_ident()] {
    std::string text;
    unless_stopped([&] { text = ask_interpreter(thread); });
    if (text.empty())
      throw Error(os::per_process<Describers>().stopped ? "its interpreter is shutting down"
                                                        : "its interpreter failed to describe it");
    const Value answer = parse_json(text);
    return proto::Stack{.is_known = true,
                        .text = JsonFields(answer).text("stack"),
                        .place = proto::read_place(answer.at("place"))};
  };
}

void stop_describing_stacks() {
  using namespace std::chrono_literals;
  auto& describers = os::per_process<Describers>();
  describers.stopped = true;
  for (const auto limit = os::now() + 2s; describers.under_way > 0 && os::now() < limit;)
    std::this_thread::sleep_for(1ms);
}

}  // namespace gatherd::python
