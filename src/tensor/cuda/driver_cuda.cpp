#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <fmt/format.h>

#include <vector>

#include "tensor/cuda/driver.h"
#include "tensor/cuda/kernels.h"

namespace gatherd::tensor::gpu {
namespace {

template <class Failure = Error>
void check(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  throw Failure(fmt::format("CUDA could not {}: {}", action, cudaGetErrorString(status)));
}

/// The driver is loaded by name, so that one binary runs with and without it.
struct DriverApi {
  decltype(&cuInit) init = nullptr;
  decltype(&cuCtxGetCurrent) get_context = nullptr;
  decltype(&cuCtxSetCurrent) set_context = nullptr;
  decltype(&cuPointerGetAttribute) pointer_attribute = nullptr;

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
        find(pointer_attribute, "cuPointerGetAttribute")) {
      find(init, "cuInit");
    }
  }
};

/// Makes a device current, and leaves the thread as it found it. It restores the context and not
/// the device, since setting "device 0" on a thread that had none would create a context there.
/// Relaxed capture mode keeps our calls from breaking a graph that another thread captures.
class DeviceScope {
 public:
  explicit DeviceScope(int device) : api_(DriverApi::get()) {
    api_.get_context(&previous_context_);
    check<Unavailable>(cudaSetDevice(device), "select the device");
    cudaThreadExchangeStreamCaptureMode(&capture_mode_);
  }
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope() {
    cudaThreadExchangeStreamCaptureMode(&capture_mode_);
    api_.set_context(previous_context_);
  }

 private:
  const DriverApi& api_;
  CUcontext previous_context_ = nullptr;
  cudaStreamCaptureMode capture_mode_ = cudaStreamCaptureModeRelaxed;
};

/// Lives as long as the process and frees nothing: freeing would wait for the device.
class CudaDriver final : public Driver {
 public:
  CudaDriver(int device, const Capacity& capacity) : device_(device), events_(capacity.slots) {
    const DeviceScope scope(device);
    // Loading a kernel can wait for the device, so none is left to be loaded on first use.
    for (const Kernel kernel : {Kernel::copy_table, Kernel::reduce_tiles, Kernel::fold_outputs}) {
      cudaFuncAttributes attributes{};
      check<Unavailable>(cudaFuncGetAttributes(&attributes, entry_point(kernel)), "load a kernel");
    }
    check<Unavailable>(cudaMalloc(&device_memory_, capacity.device_bytes), "allocate memory");
    check<Unavailable>(cudaHostAlloc(&host_memory_, capacity.host_bytes, cudaHostAllocMapped),
                       "pin memory");
    for (cudaEvent_t& event : events_) {
      check<Unavailable>(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "make an event");
    }
  }

  char* host_memory() override { return static_cast<char*>(host_memory_); }
  char* device_memory() override { return static_cast<char*>(device_memory_); }

  void enqueue(void* stream_handle, std::span<const KernelCall> kernels, const Launch& launch,
               std::size_t slot) override {
    const DeviceScope scope(device_);
    auto* stream = static_cast<cudaStream_t>(stream_handle);
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    const cudaError_t status = cudaStreamIsCapturing(stream, &capture);
    if (status == cudaErrorStreamCaptureImplicit || capture != cudaStreamCaptureStatusNone) {
      cudaGetLastError();
      throw InvalidData(
          "a CUDA graph is being captured; pass its outputs after the replay instead");
    }
    check(status, "use the tensor's stream");
    Launch argument = launch;
    std::array<void*, 1> arguments = {&argument};
    for (const auto& [kernel, blocks] : kernels) {
      check(cudaLaunchKernel(entry_point(kernel), dim3(blocks), dim3(block_threads),
                             arguments.data(), 0, stream),
            "launch a kernel");
    }
    check(cudaEventRecord(events_[slot], stream), "record an event");
  }

  bool has_finished(std::size_t slot) override {
    const DeviceScope scope(device_);
    const cudaError_t status = cudaEventQuery(events_[slot]);
    if (status != cudaErrorNotReady) check(status, "finish the work on the tensor's stream");
    return status == cudaSuccess;
  }

 private:
  int device_;
  void* host_memory_ = nullptr;
  void* device_memory_ = nullptr;
  std::vector<cudaEvent_t> events_;
};

}  // namespace

std::unique_ptr<Driver> open_cuda_driver(int device, const Capacity& capacity) {
  DriverApi::get();
  int count = 0;
  check<Unavailable>(cudaGetDeviceCount(&count), "start");
  if (device >= count) throw Unavailable(fmt::format("there is no CUDA device {}", device));
  return std::make_unique<CudaDriver>(device, capacity);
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
