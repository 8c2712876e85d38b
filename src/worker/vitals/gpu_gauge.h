#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace gatherd::worker {

/// The GPU that this process uses, through NVML, which is loaded once there is such a GPU. It makes
/// no CUDA context. Any call may block for as long as a sick driver does.
class GpuGauge {
 public:
  struct Health {
    /// A fault of the hardware since the last call, such as "Xid 79". Mostly empty.
    std::string error{};
    std::uint64_t throttling = 0;
  };

  /// What the launcher has given the process.
  struct Assignment {
    std::size_t local_rank = 0;
    /// An index or a UUID, or nothing.
    std::string gpu{};

    /// Only for the program's own thread, as the program may change its variables at any time.
    static Assignment from_variables();
  };

  Health check(const Assignment& assigned);
  /// Those of `proto::rank_figure_names` that begin with "gpu".
  std::array<double, 6> figures();

 private:
  /// False if the library or the function is absent, or the function fails.
  template <class... Arguments>
  bool call(const char* name, Arguments... arguments);
  void look_for_device(const Assignment& assigned);
  [[nodiscard]] double throttling();

  void* library_ = nullptr;
  bool lacks_library_ = false;
  void* device_ = nullptr;
  void* events_ = nullptr;
  /// While this is 0, the device is the one that the launcher has given it.
  int looks_with_a_context_ = 0;
  int last_result_ = 0;
  bool is_lost_ = false;
  unsigned long long ecc_errors_ = 0;
  std::uint64_t errors_ = 0;
};

}  // namespace gatherd::worker
