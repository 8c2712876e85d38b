#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <fmt/format.h>

#include <atomic>
#include <mutex>

#include "tensor/cuda/driver.h"
#include "tensor/cuda/kernels.h"

namespace gatherd::tensor::gpu {
namespace {

template <class Failure = Error>
void check(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  const std::string text = fmt::format("CUDA could not {}: {}", action, cudaGetErrorString(status));
  if (status == cudaErrorMemoryAllocation) throw OutOfMemory(text);
  throw Failure(text);
}

/// The driver is loaded by name, so that one binary runs with and without it.
struct DriverApi {
  decltype(&cuInit) init = nullptr;
  decltype(&cuCtxGetCurrent) get_context = nullptr;
  decltype(&cuCtxSetCurrent) set_context = nullptr;
  decltype(&cuCtxGetDevice) device_of_context = nullptr;
  decltype(&cuPointerGetAttribute) pointer_attribute = nullptr;
  decltype(&cuThreadExchangeStreamCaptureMode) exchange_capture_mode = nullptr;

  static const DriverApi& get() {
    static const DriverApi api;
    if (api.init == nullptr) throw Unavailable("no NVIDIA driver was found (libcuda.so.1)");
    return api;
  }

 private:
  DriverApi() {
    void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) return;
    const auto find = [&]<class Function>(Function& function, const char* name) {
      function = reinterpret_cast<Function>(dlsym(library, name));
      return function != nullptr;
    };
    if (find(get_context, "cuCtxGetCurrent") && find(set_context, "cuCtxSetCurrent") &&
        find(device_of_context, "cuCtxGetDevice") &&
        find(pointer_attribute, "cuPointerGetAttribute") &&
        find(exchange_capture_mode, "cuThreadExchangeStreamCaptureMode")) {
      find(init, "cuInit");
    }
  }
};

/// Keeps our calls from breaking a graph that any thread captures. It asks the driver, because the
/// first call of our runtime, whichever that is, loads modules.
class RelaxedCapture {
 public:
  RelaxedCapture()
      : api_(DriverApi::get()), is_set_(api_.exchange_capture_mode(&mode_) == CUDA_SUCCESS) {}
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() {
    if (is_set_) api_.exchange_capture_mode(&mode_);
  }

 private:
  const DriverApi& api_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  /// Not before the driver has started, and then nothing is captured either.
  bool is_set_;
};

/// A C++ program shares the runtime's last error with us. This clears one that we caused, and
/// leaves one that was waiting for the program to see.
class ErrorScope {
 public:
  ErrorScope() = default;
  ErrorScope(const ErrorScope&) = delete;
  ErrorScope& operator=(const ErrorScope&) = delete;
  ~ErrorScope() {
    if (was_clear_) cudaGetLastError();
  }

 private:
  bool was_clear_ = cudaPeekAtLastError() == cudaSuccess;
};

/// Makes a device current, and leaves the thread as it found it. It restores the context and not
/// the device, since setting "device 0" on a thread that had none would create a context there.
class DeviceScope {
 public:
  explicit DeviceScope(int device) : api_(DriverApi::get()) {
    api_.get_context(&previous_context_);
    check<Unavailable>(cudaSetDevice(device), "select the device");
  }
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope() { api_.set_context(previous_context_); }

  /// Whether the thread was in another context of the same device, and so means another stream by
  /// the handles of the default ones.
  [[nodiscard]] bool left_other_context_of(int device) const {
    CUcontext primary = nullptr;
    api_.get_context(&primary);
    if (previous_context_ == nullptr || previous_context_ == primary) return false;
    CUdevice its_device = -1;
    api_.set_context(previous_context_);
    api_.device_of_context(&its_device);
    api_.set_context(primary);
    return its_device == device;
  }

 private:
  const DriverApi& api_;
  RelaxedCapture relaxed_;
  ErrorScope errors_;
  CUcontext previous_context_ = nullptr;
};

bool captures(cudaStream_t stream) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  const cudaError_t status = cudaStreamIsCapturing(stream, &capture);
  if (status == cudaErrorStreamCaptureImplicit) {
    throw InvalidData(
        "a CUDA graph is being captured, which work on the default stream would break");
  }
  check(status, "use the tensor's stream");
  return capture != cudaStreamCaptureStatusNone;
}

void give_to_graph(cudaStream_t stream, const std::shared_ptr<void>& kept) {
  using Kept = std::shared_ptr<void>;
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  cudaGraph_t graph = nullptr;
  check(cudaStreamGetCaptureInfo(stream, &capture, nullptr, &graph), "find the graph");
  if (capture != cudaStreamCaptureStatusActive) throw Error("the CUDA graph's capture has failed");
  auto copy = std::make_unique<Kept>(kept);
  cudaUserObject_t object = nullptr;
  check(cudaUserObjectCreate(
            &object, copy.get(), [](void* held) { delete static_cast<Kept*>(held); }, 1,
            cudaUserObjectNoDestructorSync),
        "tie memory to the graph");
  std::ignore = copy.release();
  const cudaError_t status = cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove);
  if (status != cudaSuccess) cudaUserObjectRelease(object, 1);
  check(status, "tie memory to the graph");
}

class CudaDriver final : public Driver {
 public:
  explicit CudaDriver(int device) : device_(device) {
    const DeviceScope scope(device);
    // Loading a kernel can wait for the device, so none is left to be loaded on first use.
    for (const Kernel kernel : all_kernels) {
      cudaFuncAttributes attributes{};
      check<Unavailable>(cudaFuncGetAttributes(&attributes, entry_point(kernel)), "load a kernel");
    }
    check<Unavailable>(cudaStreamCreateWithFlags(&own_stream_, cudaStreamNonBlocking),
                       "make a stream");
    check<Unavailable>(cudaEventCreateWithFlags(&trial_, cudaEventDisableTiming), "make an event");
  }

  Memory allocate(std::size_t host_bytes, std::size_t device_bytes) override {
    const DeviceScope scope(device_);
    const std::lock_guard lock(mutex_);
    if (spare_bytes_ < device_bytes) {
      void* allocated = nullptr;
      check<Unavailable>(cudaMalloc(&allocated, device_bytes), "allocate memory");
      spare_ = static_cast<char*>(allocated);
      spare_bytes_ = device_bytes;
    }
    void* host = nullptr;
    check<Unavailable>(cudaHostAlloc(&host, host_bytes, cudaHostAllocMapped), "pin memory");
    spare_bytes_ = 0;
    return {static_cast<char*>(host), spare_};
  }

  Event make_event(bool timed) override {
    const DeviceScope scope(device_);
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, timed ? cudaEventDefault : cudaEventDisableTiming),
          "make an event");
    return event;
  }

  void* own_stream() override { return own_stream_; }

  bool is_capturing(void* stream) override {
    const DeviceScope scope(device_);
    return captures(static_cast<cudaStream_t>(stream));
  }

  void enqueue(const Submission& work) override {
    const DeviceScope scope(device_);
    auto* stream = static_cast<cudaStream_t>(work.stream);
    const bool in_graph = work.kept_by_graph != nullptr;
    if (in_graph) {
      give_to_graph(stream, work.kept_by_graph);
    } else if (captures(stream)) {
      throw InvalidData(
          "a CUDA graph is being captured; add to an Accumulator there, and log that afterwards");
    } else if (!is_of_primary_context(scope, stream)) {
      throw InvalidData(
          "its stream is not one of the device's primary context, which gatherd uses; copy the "
          "value to the host");
    }
    if (work.wait_for != nullptr) {
      check(cudaStreamWaitEvent(stream, static_cast<cudaEvent_t>(work.wait_for),
                                in_graph ? cudaEventWaitExternal : cudaEventWaitDefault),
            "wait for an event");
    }
    bool has_launched = false;
    try {
      Launch argument = work.launch;
      std::array<void*, 1> arguments = {&argument};
      for (const auto& [kernel, blocks] : work.kernels) {
        check(cudaLaunchKernel(entry_point(kernel), dim3(blocks), dim3(block_threads),
                               arguments.data(), 0, stream),
              "launch a kernel");
        has_launched = true;
      }
      for (Event event : work.record) {
        if (event == nullptr) continue;
        check(cudaEventRecordWithFlags(static_cast<cudaEvent_t>(event), stream,
                                       in_graph ? cudaEventRecordExternal : cudaEventRecordDefault),
              "record an event");
      }
    } catch (const Error& error) {
      if (has_launched) throw PartlyQueued(error.what());
      throw;
    }
  }

  bool has_happened(Event event) override {
    const DeviceScope scope(device_);
    const cudaError_t status = cudaEventQuery(static_cast<cudaEvent_t>(event));
    if (status != cudaErrorNotReady) check(status, "finish the work on the tensor's stream");
    return status == cudaSuccess;
  }

  double seconds_between(Event start, Event end) override {
    const DeviceScope scope(device_);
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, static_cast<cudaEvent_t>(start),
                               static_cast<cudaEvent_t>(end)),
          "read a timer");
    return static_cast<double>(milliseconds) / 1000;
  }

 private:
  /// Our events work on no other, and that must show before a kernel is queued.
  bool is_of_primary_context(const DeviceScope& scope, cudaStream_t stream) {
    if (canonical_stream(stream) == nullptr || is_per_thread(stream))
      return !scope.left_other_context_of(device_);
    if (stream == own_stream_ || stream == last_tried_) return true;
    if (cudaEventRecord(trial_, stream) == cudaErrorInvalidResourceHandle) return false;
    last_tried_ = stream;
    return true;
  }

  int device_;
  cudaEvent_t trial_ = nullptr;
  std::atomic<cudaStream_t> last_tried_ = nullptr;
  cudaStream_t own_stream_ = nullptr;
  std::mutex mutex_;
  /// Device memory of an allocation whose pinned half failed.
  char* spare_ = nullptr;
  std::size_t spare_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Driver> open_cuda_driver(int device) {
  const RelaxedCapture relaxed;
  int count = 0;
  {
    const ErrorScope errors;
    check<Unavailable>(cudaGetDeviceCount(&count), "start");
  }
  if (device >= count) throw Unavailable(fmt::format("there is no CUDA device {}", device));
  return std::make_unique<CudaDriver>(device);
}

int device_holding(const void* address) {
  const DriverApi& api = DriverApi::get();
  if (api.init(0) != CUDA_SUCCESS) throw Unavailable("the NVIDIA driver does not start");
  int device = 0;
  if (api.pointer_attribute(&device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                            reinterpret_cast<CUdeviceptr>(address)) != CUDA_SUCCESS) {
    throw InvalidData("its address is not in CUDA memory");
  }
  return device;
}

}  // namespace gatherd::tensor::gpu
