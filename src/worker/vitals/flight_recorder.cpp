#include "worker/vitals/flight_recorder.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <mutex>
#include <set>

#include "os/per_process.h"
#include "os/process.h"
#include "worker/vitals/old_string_abi.h"

namespace gatherd::worker {
namespace {

using proto::RecorderTrouble;
using Signature = FlightRecorders::Signature;

struct Symbol {
  /// Null if the function takes it.
  const char* backend;
  const char* library;
  const char* name;
  Signature signature;
};

/// `c10d::dump_fr_trace_json` and `c10d::dump_nccl_trace_json`, each in two generations.
/// scripts/check-recorders looks for these names in released wheels.
constexpr std::array<Symbol, 4> symbols = {{
    {nullptr, "libtorch_cpu.so",
     "_ZN4c10d18dump_fr_trace_jsonEbbRKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE",
     Signature::with_backend},
    {"gloo", "libtorch_cpu.so", "_ZN4c10d18dump_fr_trace_jsonB5cxx11Ebb", Signature::plain},
    {"nccl", "libtorch_cuda.so", "_ZN4c10d20dump_nccl_trace_jsonB5cxx11Ebb", Signature::plain},
    {"nccl", "libtorch_cuda.so", "_ZN4c10d20dump_nccl_trace_jsonEbb", Signature::old_string},
}};

/// PyTorch has no list of its recorders, and only Python can tell which backends a job uses.
constexpr std::array backends = {"gloo", "nccl2", "nccl-lazy", "xccl2", "mpi", "ucc"};

struct BackendsInUse {
  std::mutex mutex;
  std::set<std::string> names;
};

/// Empty if the job leaves it to PyTorch.
std::optional<std::int64_t> entries_kept() {
  for (const char* name : {"TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"}) {
    if (const std::string size = os::variable(name).value_or(""); !size.empty())
      return std::strtoll(size.c_str(), nullptr, 10);
  }
  return std::nullopt;
}

}  // namespace

std::string FlightRecorders::Recorder::dump(bool with_entries) const {
  if (signature == Signature::old_string) {
    const std::vector<char> text = call_with_old_string_abi(function, with_entries, false);
    return {text.begin(), text.end()};
  }
  if (signature == Signature::plain)
    return reinterpret_cast<std::string (*)(bool, bool)>(function)(with_entries, false);
  return reinterpret_cast<std::string (*)(bool, bool, const std::string&)>(function)(
      with_entries, false, backend);
}

void note_backend_in_use(const std::string& name) {
  auto& in_use = os::per_process<BackendsInUse>();
  const std::lock_guard lock(in_use.mutex);
  if (in_use.names.size() < 16) in_use.names.insert(name);
}

void FlightRecorders::look_up() {
  if (recorders_.empty()) look_up_functions();
  if (recorders_.empty() || recorders_[0].signature != Signature::with_backend) return;
  auto& in_use = os::per_process<BackendsInUse>();
  const std::lock_guard lock(in_use.mutex);
  for (const std::string& name : in_use.names) {
    if (std::ranges::find(recorders_, name, &Recorder::backend) == recorders_.end())
      recorders_.push_back({name, recorders_[0].function, Signature::with_backend});
  }
}

void FlightRecorders::look_up_functions() {
  bool has_pytorch = false;
  for (const Symbol& symbol : symbols) {
    // The handle is kept, so that the function stays.
    void* library = dlopen(symbol.library, RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr) break;
    has_pytorch = true;
    void* function = dlsym(library, symbol.name);
    if (function == nullptr) continue;
    if (symbol.backend != nullptr) {
      recorders_.push_back({symbol.backend, function, symbol.signature});
      continue;
    }
    for (const char* backend : backends)
      recorders_.push_back({backend, function, symbol.signature});
  }
  if (recorders_.empty()) {
    if (has_pytorch) trouble_ = RecorderTrouble::other_functions;
    return;
  }
  // The releases that have the old strings record nothing unless they are told to.
  const std::int64_t kept =
      entries_kept().value_or(recorders_[0].signature == Signature::old_string ? 0 : 2000);
  trouble_ = kept <= 0 ? RecorderTrouble::off : RecorderTrouble::none;
  // An entry takes some 4 KiB while it is read.
  if (kept > 50'000) trouble_ = RecorderTrouble::too_large;
}

Motion FlightRecorders::motion(bool asks_all) {
  asks_all = samples_++ % 16 == 0 || asks_all;
  Motion all;
  for (Recorder& recorder : recorders_) {
    if (!recorder.is_in_use && !asks_all) continue;
    try {
      Motion motion = motion_in(recorder.dump(false));
      motion.is_blocked = motion.is_waiting && recorder.backend == "gloo";
      recorder.is_in_use = motion.progress > 0;
      all += motion;
    } catch (const Error&) {
      recorder.is_in_use = false;
      trouble_ = RecorderTrouble::other_format;
    } catch (const std::exception&) {
      recorder.is_in_use = false;
    }
  }
  return all;
}

proto::JobGroups FlightRecorders::groups() {
  proto::JobGroups all;
  if (trouble_ == RecorderTrouble::too_large) return all;
  for (const Recorder& recorder : recorders_) {
    try {
      const std::string dump = recorder.dump(true);
      for (auto& group : groups_in(dump, recorder.backend, os::wall_time()))
        all.push_back(std::move(group));
    } catch (const Error&) {
      trouble_ = RecorderTrouble::other_format;
    } catch (const std::exception&) {
      // PyTorch could not ask CUDA, or is short of memory. The verdict does without.
      continue;
    }
  }
  return all;
}

}  // namespace gatherd::worker
