#include <fmt/format.h>

#include <cmath>
#include <random>

#include "core/chief/attempt_usage.h"
#include "os/file.h"
#include "os/host_gauge.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/scratch_directory.h"

namespace gatherd::test {
namespace {

using namespace std::chrono_literals;

TEST_CASE("a host's figures are rates of its counters, and what it lacks is absent") {
  const ScratchDirectory root;
  const auto write = [&](const std::string& path, const std::string& content) {
    os::make_directories(root.path() + path.substr(0, path.rfind('/')));
    os::replace_file(root.path() + path, content);
  };
  const auto count_up_to = [&](int n) {
    write("/proc/stat", fmt::format("cpu  {0} 0 {0} 7 9 0 0 0\n", n * sysconf(_SC_CLK_TCK)));
    write("/proc/pressure/io", fmt::format("some avg10=0 total={}\nfull total=1\n", n * 500'000));
    write("/proc/net/dev",
          fmt::format("Inter-| Receive\n face |bytes\n    lo: {0} 1 0 0 0 0 0 0 {0}\n"
                      "  eth0: {1} 1 0 0 0 0 0 0 {2}\n",
                      n * 999, n * 30, n * 50));
    for (const std::string card : {"mlx5_0", "mlx5_1"}) {
      const std::string counters = "/sys/class/infiniband/" + card + "/ports/1/counters/";
      write(counters + "port_rcv_data", std::to_string(n * 100));
      write(counters + "symbol_error", std::to_string(n));
    }
  };
  count_up_to(10);
  os::HostGauge gauge(0, root.path());
  count_up_to(12);
  const std::vector<double> figures = gauge.read(2, root.path() + "/absent");
  Dict present;
  for (std::size_t i = 0; i < figures.size(); ++i) {
    if (!std::isnan(figures[i]))
      present.append(std::string(proto::host_figure_names.at(i)), figures[i]);
  }
  CHECK(to_json(present) == R"({"cpu":2.0,"pressure_io":0.5,"network_in":30.0,"network_out":50.0,)"
                            R"("infiniband_in":800.0,"infiniband_errors":4.0})");
}

TEST_CASE("a week of 1,024 ranks that all differ takes under 1 GiB, and keeps the odd rank") {
  constexpr Rank size = 1024;
  constexpr auto simulated = 100s;
  core::ChiefContext chief({}, {});
  core::Roster roster(size);
  for (const Rank rank : roster.all()) {
    roster.set_state(rank, core::SeatState::connected);
    roster[rank].process.host = fmt::format("gpu-node-{:04}.cluster.example.org", rank / 8);
    roster[rank].vitals.samples.emplace();
  }
  std::mt19937 random(1);
  const auto noise = [&](std::size_t count) {
    std::vector<double> figures(count);
    for (double& figure : figures) figure = std::uniform_real_distribution(1e10, 1e11)(random);
    return figures;
  };
  core::AttemptUsage usage({}, chief, 0, roster);
  for (core::Time now; now <= core::Time(simulated + 2s); now += 2s) {
    for (const Rank rank : roster.all()) {
      roster[rank].last_heard = now;
      proto::Samples samples;
      samples.spent[proto::Use::training] = 2;
      samples.lines = {{{"models/transformer/attention.py",
                         static_cast<std::int64_t>(random() % 999), "forward"},
                        2}};
      usage.time.take(rank, samples);
      proto::Figures figures{noise(proto::rank_figure_names.size()),
                             noise(rank % 8 == 0 ? proto::host_figure_names.size() : 0)};
      figures.of_rank[0] = rank == 700 ? 0.1 : 4;
      usage.machines.take(now, rank, std::move(figures));
    }
    usage.advance(now, {}, {});
  }
  std::size_t bytes = 0;
  for (const Dict& line : chief.update.system_rows) bytes += to_json(line).size() + 1;
  for (const Dict& line : chief.update.time_windows) bytes += to_json(line).size() + 1;
  const auto rows_of_700 = std::ranges::count_if(chief.update.system_rows, [](const Dict& row) {
    return row.find("rank") != nullptr && *row.find("rank") == 700;
  });
  CHECK(rows_of_700 == 10);
  CHECK(bytes * (24h * 7 / simulated) < 1024 * limits::mib);
}

}  // namespace
}  // namespace gatherd::test
