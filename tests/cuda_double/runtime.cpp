// The functions that driver_cuda.cpp calls.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <string_view>

#include "tensor/cuda/kernels.h"
#include "tests/cuda_double/control.h"
#include "tests/cuda_double/grid.h"
#include "tests/cuda_double/machine.h"

// NOLINTBEGIN(readability-identifier-naming)
struct CUctx_st {
  int device;
};

struct CUuserObject_st {
  std::shared_ptr<void> held;
};

namespace {

using namespace gatherd::test::gpu;
using gatherd::tensor::gpu::Kernel;
using gatherd::tensor::gpu::Launch;
using Access = Machine::Access;

std::array<CUctx_st, 2> contexts = {{{0}, {1}}};
thread_local CUcontext current_context = nullptr;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
thread_local cudaError_t last_error = cudaSuccess;

/// As a function of the runtime does, it makes device 0 current on a thread that has none.
int current_device(const Access& machine) {
  if (current_context == nullptr) current_context = contexts.data();
  if (current_context->device != machine->allowed_device)
    machine->violate("another device is touched");
  return current_context->device;
}

template <class Body>
cudaError_t call(const char* function, Body body) {
  const Access machine;
  cudaError_t error = machine->fault_of(function);
  if (error == cudaSuccess) error = body(machine);
  if (error != cudaSuccess && error != cudaErrorNotReady) last_error = error;
  return error;
}

void note_unsafe_call(const Access& machine, const std::string& function) {
  if (capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED && machine->any_captures(false)) {
    machine->violate(function + " breaks a capture");
  }
}

Stream& stream_on_current_device(const Access& machine, cudaStream_t handle) {
  Stream& stream = machine->stream_of(handle);
  if (stream.device != current_device(machine)) machine->violate("a stream is of another device");
  return stream;
}

Event& event_of(cudaEvent_t event) { return *reinterpret_cast<Event*>(event); }

cudaError_t submit_event(const Access& machine, cudaStream_t handle, Node node, bool external) {
  Stream& stream = stream_on_current_device(machine, handle);
  if (stream.is_of_other_context && node.records != nullptr) return cudaErrorInvalidResourceHandle;
  if (external && !stream.capture) return cudaErrorInvalidValue;
  if (!external && stream.capture)
    machine->violate("an event is captured, and so cannot be used outside");
  machine->submit(stream, std::move(node));
  return cudaSuccess;
}

}  // namespace

const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorMemoryAllocation) return "out of memory";
  return error == cudaErrorInsufficientDriver ? "the driver is too old" : "an injected failure";
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }

cudaError_t cudaGetDeviceCount(int* count) {
  return call("cudaGetDeviceCount", [&](const Access& machine) {
    note_unsafe_call(machine, "starting the runtime");
    *count = contexts.size();
    return cudaSuccess;
  });
}

cudaError_t cudaSetDevice(int device) {
  return call("cudaSetDevice", [&](const Access& machine) {
    note_unsafe_call(machine, "loading modules into a context");
    current_context = &contexts.at(static_cast<std::size_t>(device));
    current_device(machine);
    return cudaSuccess;
  });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* /*attributes*/, const void* /*kernel*/) {
  return call("cudaFuncGetAttributes", [&](const Access& machine) {
    current_device(machine);
    return cudaSuccess;
  });
}

cudaError_t cudaMalloc(void** memory, std::size_t bytes) {
  return call("cudaMalloc", [&](const Access& machine) {
    note_unsafe_call(machine, "cudaMalloc");
    *memory = machine->allocate(bytes, current_device(machine));
    return cudaSuccess;
  });
}

cudaError_t cudaHostAlloc(void** memory, std::size_t bytes, unsigned /*flags*/) {
  return call("cudaHostAlloc", [&](const Access& machine) {
    note_unsafe_call(machine, "cudaHostAlloc");
    current_device(machine);
    *memory = machine->allocate(bytes, -1);
    return cudaSuccess;
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return call("cudaStreamCreateWithFlags", [&](const Access& machine) {
    *stream = static_cast<cudaStream_t>(
        machine->new_stream(current_device(machine), flags != cudaStreamNonBlocking));
    return cudaSuccess;
  });
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* /*id*/, cudaGraph_t* graph) {
  return call("cudaStreamGetCaptureInfo", [&](const Access& machine) {
    const Stream& asked = stream_on_current_device(machine, stream);
    if (&asked == &machine->stream_of(nullptr) && machine->any_captures(true))
      return cudaErrorStreamCaptureImplicit;
    *status = asked.capture ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    *graph = reinterpret_cast<cudaGraph_t>(asked.capture.get());
    return cudaSuccess;
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  cudaGraph_t graph = nullptr;
  return cudaStreamGetCaptureInfo(stream, status, nullptr, &graph);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return call("cudaStreamWaitEvent", [&](const Access& machine) {
    return submit_event(machine, stream, {.waits_for = &event_of(event)},
                        flags == cudaEventWaitExternal);
  });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return call("cudaEventRecord", [&](const Access& machine) {
    return submit_event(machine, stream, {.records = &event_of(event)}, false);
  });
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  return call("cudaEventRecordWithFlags", [&](const Access& machine) {
    if (event_of(event).device != current_device(machine))
      machine->violate("an event is of another device");
    return submit_event(machine, stream, {.records = &event_of(event)},
                        flags == cudaEventRecordExternal);
  });
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                             std::size_t /*shared_bytes*/, cudaStream_t stream) {
  return call("cudaLaunchKernel", [&](const Access& machine) {
    if (grid.x == 0 || block.x != gatherd::tensor::gpu::block_threads) return cudaErrorInvalidValue;
    const Launch launch = *static_cast<const Launch*>(arguments[0]);
    const Allocation* host = machine->allocation_at(launch.host);
    const Allocation* device = machine->allocation_at(launch.device);
    if (host == nullptr || host->device != -1 || device == nullptr ||
        device->device != current_device(machine)) {
      machine->violate("a kernel is given memory that is not pinned, or not the device's");
      return cudaErrorIllegalAddress;
    }
    const bool reads_host = launch.direct || kernel == entry_point(Kernel::prepare);
    const std::string table(launch.host, reads_host ? launch.table_bytes : 0);
    ++machine->launches;
    machine->submit(
        stream_on_current_device(machine, stream), {.run = [=, owner = machine.operator->()] {
          if (std::string_view(launch.host, table.size()) != table) {
            return owner->violate("pinned memory has changed under a kernel that was queued");
          }
          gatherd::test::run_on_simulated_grid(kernel, grid.x, launch);
        }});
    return cudaSuccess;
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return call("cudaEventCreateWithFlags", [&](const Access& machine) {
    *event = reinterpret_cast<cudaEvent_t>(&machine->events.emplace_back(
        Event{current_device(machine), flags != cudaEventDisableTiming}));
    return cudaSuccess;
  });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return call("cudaEventQuery", [&](const Access& machine) {
    note_unsafe_call(machine, "cudaEventQuery");
    machine->run(false);
    const auto& mark = event_of(event).mark;
    return !mark || mark->reached ? cudaSuccess : cudaErrorNotReady;
  });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return call("cudaEventElapsedTime", [&](const Access& machine) {
    note_unsafe_call(machine, "cudaEventElapsedTime");
    for (const Event* event : {&event_of(start), &event_of(end)}) {
      if (!event->timed || !event->mark) return cudaErrorInvalidValue;
      if (!event->mark->reached) return cudaErrorNotReady;
    }
    *milliseconds =
        static_cast<float>(1000 * (event_of(end).mark->seconds - event_of(start).mark->seconds));
    return cudaSuccess;
  });
}

cudaError_t cudaUserObjectCreate(cudaUserObject_t* object, void* held, cudaHostFn_t destroy,
                                 unsigned /*references*/, unsigned /*flags*/) {
  return call("cudaUserObjectCreate", [&](const Access&) {
    *object = new CUuserObject_st{{held, destroy}};
    return cudaSuccess;
  });
}

cudaError_t cudaUserObjectRelease(cudaUserObject_t object, unsigned /*count*/) {
  delete object;
  return cudaSuccess;
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t object,
                                      unsigned /*count*/, unsigned /*flags*/) {
  return call("cudaGraphRetainUserObject", [&](const Access&) {
    reinterpret_cast<Graph*>(graph)->objects.push_back(object->held);
    return cudaUserObjectRelease(object, 1);
  });
}

CUresult cuInit(unsigned /*flags*/) { return CUDA_SUCCESS; }

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = current_context;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) {
  *device = current_context->device;
  return CUDA_SUCCESS;
}

void* gpu_enter_other_context() {
  static CUctx_st other{0};
  current_context = &other;
  void* stream = gpu_new_stream(false);
  Access()->stream_of(stream).is_of_other_context = true;
  return stream;
}

void gpu_leave_context() { current_context = nullptr; }

CUresult cuCtxSetCurrent(CUcontext context) {
  current_context = context;
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void* out, CUpointer_attribute /*attribute*/, CUdeviceptr address) {
  const Access machine;
  const Allocation* allocation = machine->allocation_at(std::bit_cast<const void*>(address));
  if (allocation == nullptr || allocation->device < 0) return CUDA_ERROR_INVALID_VALUE;
  *static_cast<int*>(out) = allocation->device;
  return CUDA_SUCCESS;
}

// The linker sends the shim's search for libcuda here.
// NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl*, misc-use-internal-linkage)
extern "C" void* __real_dlopen(const char* name, int flags);
extern "C" void* __real_dlsym(void* library, const char* name);

extern "C" void* __wrap_dlopen(const char* name, int flags) {
  return name != nullptr && std::string_view(name) == "libcuda.so.1" ? &contexts
                                                                     : __real_dlopen(name, flags);
}

extern "C" void* __wrap_dlsym(void* library, const char* name) {
  if (library != &contexts) return __real_dlsym(library, name);
  const std::map<std::string_view, void*> functions = {
      {"cuInit", reinterpret_cast<void*>(cuInit)},
      {"cuThreadExchangeStreamCaptureMode",
       reinterpret_cast<void*>(cuThreadExchangeStreamCaptureMode)},
      {"cuCtxGetCurrent", reinterpret_cast<void*>(cuCtxGetCurrent)},
      {"cuCtxGetDevice", reinterpret_cast<void*>(cuCtxGetDevice)},
      {"cuCtxSetCurrent", reinterpret_cast<void*>(cuCtxSetCurrent)},
      {"cuPointerGetAttribute", reinterpret_cast<void*>(cuPointerGetAttribute)}};
  return functions.contains(name) ? functions.at(name) : nullptr;
}
// NOLINTEND(bugprone-reserved-identifier, cert-dcl*, misc-use-internal-linkage)
// NOLINTEND(readability-identifier-naming)
