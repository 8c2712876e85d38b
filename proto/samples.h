#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <compare>
#include <cstdint>
#include <string>
#include <vector>

/// What a rank learns by sampling its training thread, and by reading its machine's figures.
namespace gatherd::proto {

/// What time goes to. A rank tells those up to `startup`, and only the record shows the rest.
enum class Use : std::uint8_t {
  training,
  data,
  waiting,
  checkpoint,
  evaluation,
  compile,
  startup,
  redone,
  hung,
  down
};
inline constexpr std::array<std::string_view, 10> use_names = {
    "training", "data",    "waiting", "checkpoint", "evaluation",
    "compile",  "startup", "redone",  "hung",       "down"};

/// Seconds for each `Use`.
struct Spent {
  double& operator[](Use use) { return seconds[static_cast<std::size_t>(use)]; }
  double operator[](Use use) const { return seconds[static_cast<std::size_t>(use)]; }
  [[nodiscard]] double total() const {
    double sum = 0;
    for (const double each : seconds) sum += each;
    return sum;
  }

  std::array<double, use_names.size()> seconds{};
};

/// The innermost line of the user's own code, and what the time there goes to.
struct CodeLine {
  std::string file{};
  std::int64_t line = 0;
  std::string function{};
  Use use = Use::training;

  // NOLINTNEXTLINE(modernize-use-nullptr): it takes the 0 of the comparison for a pointer.
  friend auto operator<=>(const CodeLine&, const CodeLine&) = default;
};

struct LineTime {
  CodeLine line{};
  double seconds = 0;
};

/// How long ago the training thread last got on.
struct Effort {
  static constexpr std::chrono::milliseconds never = std::chrono::hours(24 * 365);

  /// It logged, or read or wrote much.
  std::chrono::milliseconds since_work = never;
  /// It or a child computed, or it was in a save or a compile.
  std::chrono::milliseconds since_computing = never;
};

struct Samples {
  static constexpr std::size_t most_lines = 16;

  Effort effort{};
  /// A recent fault of its GPU's hardware, such as "Xid 79".
  std::string gpu_error{};
  /// NVML's reasons for which its GPU's clock is held down.
  std::uint64_t gpu_throttling = 0;
  /// Since the last that had any. Time in which it waits for a peer is in none of the `lines`.
  Spent spent{};
  std::vector<LineTime> lines{};
};

/// How often a rank tells what it has `spent`, so that a large job does not flood its chief.
inline std::chrono::milliseconds report_period(std::int32_t world_size) {
  return std::chrono::milliseconds(std::min<std::int64_t>(std::int64_t{2} * world_size, 60'000));
}

/// The figures of a rank and its children, and of a host. docs/time.md gives their units.
inline constexpr std::array<std::string_view, 8> rank_figure_names = {
    "cpu",       "memory",         "gpu_use",   "gpu_memory", "gpu_temperature",
    "gpu_power", "gpu_throttling", "gpu_errors"};
inline constexpr std::array<std::string_view, 13> host_figure_names = {"cpu",
                                                                       "memory",
                                                                       "memory_total",
                                                                       "pressure_cpu",
                                                                       "pressure_memory",
                                                                       "pressure_io",
                                                                       "network_in",
                                                                       "network_out",
                                                                       "infiniband_in",
                                                                       "infiniband_out",
                                                                       "infiniband_errors",
                                                                       "disk_free",
                                                                       "disk_size"};

struct FiguresRequest {
  bool with_host = false;
};

/// In the order of their names, with NaN for what is absent. `of_host` may be empty.
struct Figures {
  std::vector<double> of_rank{};
  std::vector<double> of_host{};
};

}  // namespace gatherd::proto
