// Accumulators inside CUDA graphs, on the double of the CUDA runtime.
#include <cuda_runtime_api.h>

#include "tests/cpp/gpu_fixture.h"
#include "tests/cpp/hosted_chief.h"

namespace gatherd::test {
namespace {

void* captured(void* stream, auto work) {
  gpu_begin_capture(stream);
  work();
  return gpu_end_capture(stream);
}

TEST_CASE("each replay adds what the tensors hold, as eager calls would") {
  const Gpu gpu;
  const HostedChief chief;
  Worker worker = connect(chief.options());
  void* side = gpu_new_stream(false);
  std::vector<float> x(70'001);
  std::vector<std::int64_t> few(3);
  const std::vector<std::uint8_t> mask = {1, 0, 1};
  const auto metrics = [&](auto view) -> Metrics {
    return {{"mean", mean(view(x), {.weight = view(x), .then = "sqrt"})},
            {"sum", sum(view(few))},
            {"max", max(view(x))},
            {"norm", norm({view(x), view(few)})},
            {"stats", stats(view(x), {.replicas = 1})},
            {"quantiles", quantiles(view(x))},
            {"histogram", histogram(view(few))},
            {"same", same(view(x))},
            {"each", sum(view(few), {.where = view(mask), .elementwise = true})},
            {"each mean", mean(view(few), {.elementwise = true})}};
  };
  Accumulator replayed;
  Accumulator eager;
  void* graph = captured(
      side, [&] { replayed.add(metrics([&](const auto& of) { return on_device(of, side); })); });
  CHECK(worker.reduce(replayed).at("sum") == Value(none));
  for (const int value : {4, 1, 16}) {
    fill_on(nullptr, x, static_cast<float>(value));
    fill_on(nullptr, few, value);
    gpu_replay(graph, nullptr);
    gpu_synchronize();
    eager.add(metrics([](const auto& of) { return view_of(of); }));
  }
  const Dict result = worker.reduce(replayed);
  const Dict expected = worker.reduce(eager);
  REQUIRE(result.size() == expected.size());
  for (const auto& [key, value] : expected) {
    INFO(to_string(key));
    if (value.is<double>()) {
      CHECK(std::fabs(result.at(key).number() - value.number()) <= 1e-13 * value.number());
    } else {
      CHECK(result.at(key) == value);
    }
  }
}

TEST_CASE("log and reset take the replays queued so far, on whichever stream, with no wait") {
  const Gpu gpu;
  HostedChief chief;
  Worker worker = connect(chief.options());
  void* side = gpu_new_stream(false);
  void* training = gpu_new_stream(false);
  std::array tokens = {0};
  Accumulator accumulator;
  void* graph =
      captured(side, [&] { accumulator.add({{"tokens", sum(on_device(tokens, side))}}); });
  const std::size_t allocations = gpu_allocations();
  gpu_stall(training);
  for (int step = 0; step < 4; ++step) {
    for (int replay = 0; replay < step; ++replay) {
      fill_on(training, tokens, (10 * step) + replay);
      gpu_replay(graph, training);
    }
    if (step == 1) accumulator.add({{"tokens", sum(1000)}});
    worker.log(accumulator, step);
    if (step != 2) accumulator.reset();
  }
  gpu_resume(training);
  worker.close();
  List sums;
  for (const Dict& row : chief.rows()) sums.push_back(row.at("metrics").at("tokens"));
  CHECK(Value(sums) == Value(List{none, 1010, 41, 41 + 93}));
  CHECK(gpu_allocations() == allocations);
}

TEST_CASE("a graph's memory lasts as long as the graph, and then serves another") {
  const Gpu gpu;
  const HostedChief chief;
  Worker worker = connect(chief.options());
  void* side = gpu_new_stream(false);
  const std::array one = {1};
  const auto capture_into = [&](Accumulator& accumulator) {
    return captured(side, [&] { accumulator.add({{"n", sum(on_device(one, side))}}); });
  };
  std::optional<Accumulator> dropped(std::in_place);
  void* orphan = capture_into(*dropped);
  dropped.reset();
  Accumulator accumulator;
  for (int turn = 0; turn < 20; ++turn) {
    void* graph = capture_into(accumulator);
    gpu_replay(orphan, nullptr);
    gpu_replay(graph, nullptr);
    gpu_destroy_graph(graph);
    CHECK(worker.reduce(accumulator) == Dict{{"n", 1}});
    accumulator.reset();
  }
  // Pinned and device memory for the queue, the orphan and one other graph.
  CHECK(gpu_allocations() == 6);
}

TEST_CASE("what a replay cannot add is refused, and the capture goes on") {
  const Gpu gpu;
  const HostedChief chief;
  Worker worker = connect(chief.options());
  void* side = gpu_new_stream(false);
  void* other = gpu_new_stream(false);
  const std::array one = {1};
  Accumulator accumulator;
  void* graph = captured(side, [&] {
    for (const Metric& stray : {Metric(0.1), Metric(on_device(one, other))}) {
      CHECK(contains(error_text<InvalidData>(
                         [&] { accumulator.add({{"n", on_device(one, side)}, {"lr", stray}}); }),
                     "key \"lr\": a CUDA graph is being captured"));
    }
    gpu_fail("cudaMalloc", cudaErrorMemoryAllocation, 0, 1);
    CHECK(contains(error_text([&] { accumulator.add({{"n", on_device(one, side)}}); }),
                   "out of memory"));
    accumulator.add({{"n", mean(on_device(one, side), {.weight = 3})}, {"absent", none}});
  });
  gpu_replay(graph, side);
  CHECK(worker.reduce(accumulator) == Dict{{"n", 1.0}, {"absent", none}});
}

}  // namespace
}  // namespace gatherd::test
