#include "worker/vitals/flight_recorder.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "os/process.h"

namespace gatherd::worker {
namespace {

struct Symbol {
  const char* backend;
  const char* library;
  const char* name;
  bool takes_backend;
};

/// `c10d::dump_fr_trace_json` in two generations, and `c10d::dump_nccl_trace_json`.
constexpr std::array<Symbol, 3> symbols = {{
    {"gloo", "libtorch_cpu.so",
     "_ZN4c10d18dump_fr_trace_jsonEbbRKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE", true},
    {"gloo", "libtorch_cpu.so", "_ZN4c10d18dump_fr_trace_jsonB5cxx11Ebb", false},
    {"nccl", "libtorch_cuda.so", "_ZN4c10d20dump_nccl_trace_jsonB5cxx11Ebb", false},
}};

/// An entry takes some 4 KiB while it is read.
bool keeps_too_many_entries() {
  return std::ranges::any_of(
      std::array{"TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"}, [](const char* name) {
        return std::strtoull(os::variable(name).value_or("").c_str(), nullptr, 10) > 50'000;
      });
}

}  // namespace

std::string FlightRecorders::Recorder::dump(bool with_entries) const {
  if (!takes_backend)
    return reinterpret_cast<std::string (*)(bool, bool)>(function)(with_entries, false);
  return reinterpret_cast<std::string (*)(bool, bool, const std::string&)>(function)(
      with_entries, false, backend);
}

void FlightRecorders::look_up() {
  if (!recorders_.empty()) return;
  for (const Symbol& symbol : symbols) {
    // The handle is kept, so that the function stays.
    void* library = dlopen(symbol.library, RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr) return;
    if (void* function = dlsym(library, symbol.name))
      recorders_.push_back({symbol.backend, function, symbol.takes_backend});
  }
}

Motion FlightRecorders::motion() {
  const bool tries_all = samples_++ % 16 == 0;
  Motion all;
  for (Recorder& recorder : recorders_) {
    if (!recorder.is_in_use && !tries_all) continue;
    try {
      const Motion motion = motion_in(recorder.dump(false));
      recorder.is_in_use = motion.progress > 0;
      all += motion;
    } catch (const std::exception&) {
      recorder.is_in_use = false;
    }
  }
  return all;
}

proto::JobGroups FlightRecorders::groups() const {
  proto::JobGroups all;
  if (recorders_.empty() || keeps_too_many_entries()) return all;
  for (const Recorder& recorder : recorders_) {
    try {
      const std::string dump = recorder.dump(true);
      for (auto& group : groups_in(dump, recorder.backend, os::wall_time()))
        all.push_back(std::move(group));
    } catch (const std::exception&) {
      // Its format has changed, and the verdict does without it.
      continue;
    }
  }
  return all;
}

}  // namespace gatherd::worker
