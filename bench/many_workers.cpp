// Rounds of `reduce` of 20 floats, by C++ workers of the chief in a directory.
#include "bench/crowd.h"
#include "gatherd/gatherd.h"

namespace gatherd::bench {
namespace {

constexpr int keys = 20;

int host_workers(const Crowd& crowd, const std::vector<int>& ranks) {
  std::vector<std::string> names(keys);
  for (int key = 0; key < keys; ++key) names[key] = "metric_" + std::to_string(key);
  Metrics metrics;
  for (int key = 0; key < keys; ++key)
    metrics.emplace_back(names[key], static_cast<double>(key + ranks[0]));
  std::vector<Worker> workers;
  workers.reserve(ranks.size());
  for (const int rank : ranks)
    workers.push_back(connect({.dir = crowd.place, .rank = rank, .world_size = crowd.ranks}));
  double last_total = 0;
  for (int rank = 0; rank < crowd.ranks; ++rank) last_total += keys - 1 + (rank % crowd.processes);
  const double last_mean = last_total / crowd.ranks;
  bool all_right = true;
  std::vector<Handle<Dict>> handles;
  crowd.time_rounds(
      [&] {
        handles.clear();
        for (Worker& worker : workers) handles.push_back(worker.reduce(async_op, metrics));
        for (Handle<Dict>& handle : handles)
          all_right &= (handle.wait().end() - 1)->second == last_mean;
      },
      ranks[0] == 0);
  return all_right ? 0 : 1;
}

void reduce_rounds(const Crowd& crowd) {
  crowd.fork_hosts([&](const std::vector<int>& ranks) { return host_workers(crowd, ranks); });
}

}  // namespace
}  // namespace gatherd::bench

int main(int argc, char** argv) {
  return gatherd::bench::run(argc, argv, gatherd::bench::reduce_rounds);
}
