// Steps of `reduce` of 20 floats, and with a sixth argument also of `log`, by C++ workers. They
// connect to the address PLACE, with their host's number in the place of "{}". It prints a line as
// soon as the first step is over, and the last.
#include <fmt/format.h>

#include <cmath>

#include "bench/crowd.h"
#include "gatherd/gatherd.h"

namespace gatherd::bench {
namespace {

constexpr int ranks_on_a_host = 32;

/// Numbers whose sum in float64 depends on its order.
Metrics floats_of(int rank, const std::vector<std::string>& names) {
  Metrics metrics;
  for (const std::string& name : names)
    metrics.emplace_back(
        name, std::pow(-1.1, rank % 300) / static_cast<double>(1 + rank + metrics.size()));
  return metrics;
}

int host_relayed(const Crowd& crowd, const std::vector<int>& ranks) {
  std::vector<std::string> names = {"loss"};
  while (names.size() < 20) names.push_back(fmt::format("metric_{}", names.size()));
  std::vector<Worker> workers;
  std::vector<Metrics> metrics;
  for (const int rank : ranks) {
    const std::string address = fmt::format(fmt::runtime(crowd.place), rank / ranks_on_a_host);
    workers.push_back(connect({.address = address, .rank = rank, .world_size = crowd.ranks}));
    metrics.push_back(floats_of(rank, names));
  }
  std::int64_t step = 0;
  Dict result;
  std::vector<Handle<Dict>> handles;
  crowd.time_rounds(
      [&] {
        handles.clear();
        for (std::size_t i = 0; i < workers.size(); ++i) {
          if (crowd.arguments.size() > 5) workers[i].log(metrics[i], step);
          handles.push_back(workers[i].reduce(async_op, metrics[i]));
        }
        for (Handle<Dict>& handle : handles) result = handle.wait();
        if (const bool is_an_end = step == 0 || step == crowd.rounds; is_an_end && ranks[0] == 0) {
          fmt::print("step {}\n", step);
          static_cast<void>(std::fflush(stdout));
        }
        ++step;
      },
      ranks[0] == 0);
  if (ranks[0] != 0) return 0;
  for (const auto& [name, mean] : result) fmt::print("{:a} ", mean.number());
  return 0;
}

void relayed_steps(const Crowd& crowd) {
  crowd.fork_hosts([&](const std::vector<int>& ranks) { return host_relayed(crowd, ranks); });
}

}  // namespace
}  // namespace gatherd::bench

int main(int argc, char** argv) {
  return gatherd::bench::run(argc, argv, gatherd::bench::relayed_steps);
}
