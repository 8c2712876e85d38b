#pragma once

#include <string>
#include <vector>

namespace gatherd::os {

/// Reads the figures of `proto::host_figure_names`. Rates are for the time since the last reading.
class HostGauge {
 public:
  /// /proc and /sys are looked for under `root`. `now` is in seconds, on any clock.
  explicit HostGauge(double now, std::string root = {});

  /// The disk is that of `dir`. It may block for as long as that file system does.
  std::vector<double> read(double now, const std::string& dir);

 private:
  /// In the order of the figures' names, from `pressure_cpu` on and with `cpu` first.
  [[nodiscard]] std::vector<double> counters() const;

  std::string root_;
  double read_at_;
  std::vector<double> counters_ = counters();
};

}  // namespace gatherd::os
