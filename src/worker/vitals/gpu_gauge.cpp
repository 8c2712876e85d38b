#include "worker/vitals/gpu_gauge.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <sstream>
#include <vector>

#include "os/proc_text.h"
#include "os/process.h"

namespace gatherd::worker {
namespace {

// From nvml.h, against which the tests build a stand-in library.
constexpr int gpu_is_lost = 15;
constexpr unsigned long long xid_events = 8;
constexpr int uncorrected = 1;
constexpr int since_the_driver_was_loaded = 0;

struct Event {
  void* device;
  unsigned long long type;
  unsigned long long xid;
  std::array<unsigned, 2> instances;
};

struct Temperature {
  unsigned version = sizeof(Temperature) | (1U << 24U);
  int sensor = 0;
  int degrees = 0;
};

/// Memory, NVLink, the bus and the firmware. A program's own bugs cause others, such as 13 and 31.
bool is_of_the_hardware(unsigned long long xid) {
  constexpr std::array known = {48, 62, 64, 74, 79, 94, 95, 119, 120, 140};
  return std::ranges::count(known, xid) > 0 || (xid >= 143 && xid <= 150);
}

template <class... Arguments>
int call_in(void* library, const char* name, Arguments... arguments) {
  void* function = library != nullptr ? dlsym(library, name) : nullptr;
  return function != nullptr ? reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) : -1;
}

/// The UUID of the GPU on which this process has a context, if it has any.
std::string gpu_with_a_context(std::size_t local_rank) {
  void* cuda = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  int count = 0;
  int chosen = -1;
  call_in(cuda, "cuDeviceGetCount", &count);
  // Many programs leave a context on device 0 by mistake.
  for (int device = 0; device < count && std::cmp_not_equal(chosen, local_rank); ++device) {
    unsigned flags = 0;
    int is_active = 0;
    call_in(cuda, "cuDevicePrimaryCtxGetState", device, &flags, &is_active);
    if (is_active != 0) chosen = device;
  }
  std::array<std::uint8_t, 16> id{};
  std::string uuid;
  if (chosen >= 0 && call_in(cuda, "cuDeviceGetUuid", id.data(), chosen) == 0) {
    uuid = fmt::format("GPU-{:02x}", fmt::join(id, ""));
    for (const std::size_t dash : {12, 17, 22, 27}) uuid.insert(dash, "-");
  }
  return uuid;
}

}  // namespace

GpuGauge::Assignment GpuGauge::Assignment::from_variables() {
  const std::size_t local_rank = os::number_after(
      os::variable("LOCAL_RANK").value_or(os::variable("SLURM_LOCALID").value_or("")), "");
  std::vector<std::string> visible;
  std::istringstream list(os::variable("CUDA_VISIBLE_DEVICES").value_or(""));
  for (std::string name; std::getline(list, name, ',');) visible.push_back(name);
  const std::size_t own = visible.size() == 1 ? 0 : local_rank;
  return {local_rank, own < visible.size() ? visible[own] : ""};
}

template <class... Arguments>
bool GpuGauge::call(const char* name, Arguments... arguments) {
  last_result_ = call_in(library_, name, arguments...);
  return last_result_ == 0;
}

void GpuGauge::look_for_device(const Assignment& assigned) {
  std::string name = gpu_with_a_context(assigned.local_rank);
  looks_with_a_context_ += name.empty() ? 0 : 1;
  if (name.empty() && device_ == nullptr) name = assigned.gpu;
  if (name.empty()) return;
  if (library_ == nullptr) {
    library_ = dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_LOCAL);
    lacks_library_ = !call("nvmlInit_v2");
    if (lacks_library_) return;
  }
  void* device = nullptr;
  if (name.find_first_not_of("0123456789") == std::string::npos) {
    call("nvmlDeviceGetHandleByIndex_v2", static_cast<unsigned>(os::number_after(name, "")),
         &device);
  } else {
    call("nvmlDeviceGetHandleByUUID", name.c_str(), &device);
  }
  if (device == nullptr || std::exchange(device_, device) == device) return;
  if (events_ == nullptr) call("nvmlEventSetCreate", &events_);
  if (events_ != nullptr) call("nvmlDeviceRegisterEvents", device_, xid_events, events_);
  call("nvmlDeviceGetTotalEccErrors", device_, uncorrected, since_the_driver_was_loaded,
       &ecc_errors_);
}

double GpuGauge::throttling() {
  // The power cap, the hardware's own slowdown, heat in two ways, and the power brake.
  constexpr unsigned long long harmful = 0x4U | 0x8U | 0x20U | 0x40U | 0x80U;
  unsigned long long reasons = 0;
  const bool is_known = call("nvmlDeviceGetCurrentClocksEventReasons", device_, &reasons) ||
                        call("nvmlDeviceGetCurrentClocksThrottleReasons", device_, &reasons);
  return is_known ? static_cast<double>(reasons & harmful) : NAN;
}

GpuGauge::Health GpuGauge::check(const Assignment& assigned) {
  constexpr int most_events = 16;
  // Until a rank has chosen its device, its first context may be on another.
  if (looks_with_a_context_ < 120 && !lacks_library_) look_for_device(assigned);
  if (device_ == nullptr) return {};
  Health health;
  const auto note = [&](std::string error) {
    health.error = std::move(error);
    ++errors_;
  };
  if (unsigned long long count = 0; call("nvmlDeviceGetTotalEccErrors", device_, uncorrected,
                                         since_the_driver_was_loaded, &count) &&
                                    count > std::exchange(ecc_errors_, count))
    note("an uncorrectable ECC error");
  if (last_result_ == gpu_is_lost && !std::exchange(is_lost_, true)) note("a fall off the bus");
  Event event{};
  for (int left = most_events;
       left > 0 && events_ != nullptr && call("nvmlEventSetWait_v2", events_, &event, 0U); --left) {
    if (event.device == device_ && is_of_the_hardware(event.xid))
      note(fmt::format("Xid {}", event.xid));
  }
  if (const double reasons = throttling(); reasons > 0)
    health.throttling = static_cast<std::uint64_t>(reasons);
  return health;
}

std::array<double, 6> GpuGauge::figures() {
  if (device_ == nullptr) return {NAN, NAN, NAN, NAN, NAN, NAN};
  // Percents of the time: for kernels, and for memory. Bytes: in all, free, and used.
  std::array<unsigned, 2> use{};
  std::array<unsigned long long, 3> memory{};
  Temperature heat;
  unsigned milliwatts = 0;
  const bool has_heat = call("nvmlDeviceGetTemperatureV", device_, &heat) ||
                        call("nvmlDeviceGetTemperature", device_, heat.sensor, &heat.degrees);
  return {call("nvmlDeviceGetUtilizationRates", device_, use.data()) ? use[0] / 100.0 : NAN,
          call("nvmlDeviceGetMemoryInfo", device_, memory.data()) ? static_cast<double>(memory[2])
                                                                  : NAN,
          has_heat ? static_cast<double>(heat.degrees) : NAN,
          call("nvmlDeviceGetPowerUsage", device_, &milliwatts) ? milliwatts / 1000.0 : NAN,
          throttling(),
          static_cast<double>(errors_)};
}

}  // namespace gatherd::worker
