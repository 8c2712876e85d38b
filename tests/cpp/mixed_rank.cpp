// The C++ rank of the jobs in tests/python that mix the two languages.
#include <cstdio>
#include <string_view>
#include <vector>

#include "gatherd/gatherd.h"

namespace {

using namespace gatherd;

void require(bool condition, const char* what) {
  if (!condition) throw Error(what);
}

/// Decodes what rank 1 sends, and encodes it again.
void echo(Worker& worker) {
  for (auto left = worker.broadcast(none, {.src = 1}).as<std::int64_t>(); left > 0; --left) {
    worker.broadcast(worker.broadcast(none, {.src = 1}));
  }
}

void take_part(Worker& worker) {
  worker.log({{"loss", mean(4.0, {.weight = 1})}}, 0);
  const Dict reduced = worker.reduce({{"v", std::vector{1.0F, 2.0F}}, {"n", sum(1LL << 53)}});
  require(reduced == Dict{{"v", 3.0}, {"n", (1LL << 53) + 1}}, "reduce");
  require(worker.allreduce(std::vector{1.0F, 2.0F}) == Array::of(std::vector{11.0F, 22.0F}),
          "allreduce");
  const auto all = worker.gather_metrics(MetricsInfo{.metrics = {{"acc", 0.9}}, .num_batches = 40})
                       .value_or(GatheredMetrics{});
  worker.broadcast(Tuple{{all.metrics, List(all.num_batches.begin(), all.num_batches.end())}});
  const auto merged =
      worker.merge({{"id", Array::of(std::vector<std::int64_t>{0, 2})}, {"s", List{"a", "c"}}},
                   {.unique_by = "id"});
  require(merged && merged->at("s") == List{"a", "b", "c"}, "merge");
  worker.broadcast(none, {.src = 1});
}

}  // namespace

int main(int argc, char** argv) {
  try {
    Worker worker = connect({.timeout = Seconds(60), .connect_timeout = Seconds(60)});
    (argc > 1 && std::string_view(argv[1]) == "echo" ? echo : take_part)(worker);
  } catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "%s\n", error.what()));
    return 1;
  }
}
