#include "os/host_gauge.h"

#include <glob.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <array>
#include <cmath>
#include <span>
#include <sstream>

#include "os/proc_text.h"

namespace gatherd::os {
namespace {

double scaled_after(const std::string& text, std::string_view label, double factor) {
  return text.find(label) == std::string::npos
             ? NAN
             : factor * static_cast<double>(number_after(text, label));
}

/// Of the numbers in the files that match, or NaN if there is none.
double sum_of_files(const std::string& pattern) {
  glob_t found{};
  double sum = glob(pattern.c_str(), GLOB_BRACE, nullptr, &found) == 0 ? 0 : NAN;
  for (const char* path : std::span(found.gl_pathv, found.gl_pathc))
    sum += static_cast<double>(number_after(content_of(path), ""));
  globfree(&found);
  return sum;
}

double busy_cpu_seconds(const std::string& stat) {
  std::istringstream words(stat);
  std::string name;
  // User, nice, system, idle, waiting for a disk, and two kinds of interrupts.
  std::array<double, 7> ticks{};
  words >> name;
  for (double& each : ticks) words >> each;
  const double busy = ticks[0] + ticks[1] + ticks[2] + ticks[5] + ticks[6];
  return words ? busy / static_cast<double>(sysconf(_SC_CLK_TCK)) : NAN;
}

/// The bytes that have come in and gone out, on all interfaces but the loopback.
std::pair<double, double> network_bytes(const std::string& table) {
  std::pair<double, double> bytes(table.empty() ? NAN : 0, table.empty() ? NAN : 0);
  std::istringstream lines(table);
  for (std::string line; std::getline(lines, line);) {
    const std::size_t colon = line.find(':');
    if (colon == std::string::npos || line.substr(0, colon).ends_with(" lo")) continue;
    std::istringstream words(line.substr(colon + 1));
    std::array<double, 9> columns{};
    for (double& each : columns) words >> each;
    bytes = {bytes.first + columns[0], bytes.second + columns[8]};
  }
  return bytes;
}

}  // namespace

HostGauge::HostGauge(double now, std::string root) : root_(std::move(root)), read_at_(now) {}

std::vector<double> HostGauge::counters() const {
  const auto stalled_seconds = [&](const char* resource) {
    return scaled_after(content_of(root_ + "/proc/pressure/" + resource), "total=", 1e-6);
  };
  const std::string ports = root_ + "/sys/class/infiniband/*/ports/*/counters/";
  const auto [received, sent] = network_bytes(content_of(root_ + "/proc/net/dev"));
  // InfiniBand counts its data in words of four bytes.
  return {busy_cpu_seconds(content_of(root_ + "/proc/stat")),
          stalled_seconds("cpu"),
          stalled_seconds("memory"),
          stalled_seconds("io"),
          received,
          sent,
          4 * sum_of_files(ports + "port_rcv_data"),
          4 * sum_of_files(ports + "port_xmit_data"),
          sum_of_files(ports + "{symbol_error,port_rcv_errors,link_downed,link_error_recovery}")};
}

std::vector<double> HostGauge::read(double now, const std::string& dir) {
  const double seconds = now - std::exchange(read_at_, now);
  const std::vector<double> before = std::exchange(counters_, counters());
  std::vector<double> figures;
  for (std::size_t i = 0; i < before.size(); ++i) {
    const double growth = counters_[i] >= before[i] ? counters_[i] - before[i] : NAN;
    figures.push_back(i + 1 < before.size() ? growth / seconds : growth);
  }
  const std::string memory = content_of(root_ + "/proc/meminfo");
  const double total = scaled_after(memory, "MemTotal:", 1024);
  figures.insert(figures.begin() + 1, {total - scaled_after(memory, "MemAvailable:", 1024), total});
  struct statvfs disk{};
  const double block = statvfs(dir.c_str(), &disk) == 0 && disk.f_blocks > 0
                           ? static_cast<double>(disk.f_frsize)
                           : NAN;
  figures.push_back(block * static_cast<double>(disk.f_bavail));
  figures.push_back(block * static_cast<double>(disk.f_blocks));
  return figures;
}

}  // namespace gatherd::os
