// The path from `log` to the record for device tensors, with a double in CUDA's place.
#include <cmath>
#include <numeric>
#include <random>

#include "tests/cpp/allocation_count.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/gpu_fixture.h"
#include "tests/cpp/hosted_chief.h"

namespace gatherd::test {
namespace {

using tensor::gpu::SlotRing;

TEST_CASE("slots run out, and their room returns in the order they were taken") {
  SlotRing ring({.slots = 3, .host_bytes = 1024, .device_bytes = 1024});
  const auto index_of = [&](std::size_t bytes) {
    return ring.take(bytes, 0).value_or(SlotRing::Slot{99, 0, 0}).index;
  };
  CHECK(index_of(512) == 0);
  CHECK(index_of(512) == 1);
  CHECK(index_of(1) == 99);
  ring.release(1);
  CHECK(index_of(1) == 99);
  ring.release(0);
  for (const std::size_t expected : {2U, 0U, 1U, 99U}) CHECK(index_of(1) == expected);
}

TEST_CASE("slots that are held never overlap, and an empty ring has all its room") {
  constexpr std::size_t size = 8192;
  SlotRing ring({.slots = 8, .host_bytes = size, .device_bytes = size});
  std::mt19937 random(1);
  std::vector<std::pair<SlotRing::Slot, std::size_t>> held;
  std::size_t faults = 0;
  for (int turn = 0; turn < 20'000; ++turn) {
    const std::size_t bytes = 1 + (random() % (random() % 8 == 0 ? size : 1500));
    if (const auto slot = ring.take(bytes, size - bytes < 4096 ? 0 : bytes)) {
      faults += slot->host_offset + bytes > size ? 1 : 0;
      for (const auto& [other, other_bytes] : held) {
        const bool overlap = slot->host_offset < other.host_offset + other_bytes &&
                             other.host_offset < slot->host_offset + bytes;
        faults += overlap || slot->index == other.index ? 1 : 0;
      }
      held.emplace_back(*slot, bytes);
    } else {
      REQUIRE_FALSE(held.empty());
      std::swap(held[random() % held.size()], held.back());
      ring.release(held.back().first.index);
      held.pop_back();
    }
  }
  CHECK(faults == 0);
}

TEST_CASE("log returns while the stream is busy, reads in its order, and keeps the steps' order") {
  const Gpu gpu;
  HostedChief chief;
  Worker worker = connect(chief.options());
  void* stream = gpu_new_stream(false);
  std::array loss = {-1.0F};
  const std::array other = {2.0F};
  gpu_stall(stream);
  worker.log({{"loss", mean(on_device(loss, stream), {.weight = 64})}, {"lr", 0.1}}, 0);
  worker.log({{"loss", 3.0}}, 1);
  CHECK(worker.reduce({{"x", on_device(other)}}) == Dict{{"x", 2.0}});
  loss[0] = 7;
  gpu_resume(stream);
  loss[0] = 9;
  worker.close();
  REQUIRE(chief.rows().size() == 2);
  CHECK(chief.rows()[0].at("metrics") == Value(Dict{{"loss", 7.0}, {"lr", 0.1}}));
  CHECK(chief.rows()[1].find("late") == nullptr);
}

TEST_CASE("a call takes one launch for scalars, and three for any number of tensors") {
  const Gpu gpu;
  const HostedChief chief;
  Worker worker = connect(chief.options());
  const std::vector<float> ones(50'000, 1);
  Metrics scalars;
  for (int key = 0; key < 20; ++key)
    scalars.emplace_back(std::to_string(key), on_device(std::span(ones).first(1)));
  CHECK(worker.reduce(scalars).at("19") == Value(1.0));
  CHECK(gpu_launches() == 1);

  std::vector<TensorView> gradients = {view_of(ones)};
  double count = 50'000;
  for (std::size_t i = 0; i < 300; ++i) {
    gradients.push_back(on_device(std::span(ones).subspan(i % 7, i % 50 == 1 ? 49'000 : i)));
    count += static_cast<double>(gradients.back().shape[0]);
  }
  CHECK(worker.reduce({{"g", norm(gradients)}}).at("g") == Value(std::sqrt(count)));
  CHECK(gpu_launches() == 4);
}

TEST_CASE("with no slot free, or during a capture, log skips the device's values and goes on") {
  const Gpu gpu(0, {.slots = 2, .host_bytes = 65536, .device_bytes = 65536});
  HostedChief chief;
  Worker worker = connect(chief.options());
  const std::array one = {1};
  gpu_stall(nullptr);
  for (int step = 0; step < 3; ++step) worker.log({{"gpu", on_device(one)}, {"cpu", 5}}, step);
  CHECK(contains(error_text<Timeout>(
                     [&] { worker.reduce({{"x", on_device(one)}}, {.timeout = Seconds(0.05)}); }),
                 "for its GPU"));
  gpu_resume(nullptr);
  const TensorView captured = on_device(one, gpu_new_stream(false));
  gpu_begin_capture(captured.stream);
  CHECK(contains(error_text([&] { worker.reduce({{"x", captured}}); }), "key \"x\": a CUDA graph"));
  worker.log({{"gpu", captured}, {"cpu", 5}}, 3);
  worker.close();
  List column;
  for (const Dict& row : chief.rows()) column.push_back(row.at("metrics").at("gpu"));
  CHECK(Value(column) == Value(List{1.0, 1.0, none, none}));
}

TEST_CASE("accumulators, rates and collectives take device tensors") {
  const Gpu gpu;
  const HostedChief chief;
  Worker worker = connect(chief.options());
  std::vector<std::int32_t> values(2'500'000);
  std::iota(values.begin(), values.end(), 0);
  const TensorView few = on_device(std::span(values).first(4));
  Accumulator accumulator;
  gpu_stall(nullptr);
  for (int batch = 0; batch < 3; ++batch)
    accumulator.add({{"n", sum(few, {.where = few})}, {"r", rate(few)}});
  gpu_resume(nullptr);
  CHECK(worker.reduce(accumulator) == Dict{{"n", 18}, {"r", none}});
  CHECK(worker.reduce(accumulator).at("r").number() > 0);
  CHECK((worker.concat(on_device(values)) == Array::of(values)));
  CHECK((worker.average_batches({{{"v", few}}}).at(0).at("v") ==
         Value(Array::of(std::array{0.0, 1.0, 2.0, 3.0}))));

  const std::array negative = {1, -1, 1, 1};
  CHECK(contains(error_text<InvalidData>(
                     [&] { worker.reduce({{"w", mean(few, {.weight = on_device(negative)})}}); }),
                 "a weight is negative"));
  CHECK(contains(error_text([&] { worker.reduce({{"w", mean(few, {.weight = negative})}}); }),
                 "some on the CPU"));
}

TEST_CASE("a warm log allocates nothing") {
  const Gpu gpu;
  const HostedChief chief;
  Worker worker = connect(chief.options());
  const std::array values = {1.0F, 2.0F};
  const Metrics metrics = {
      {"scalar", mean(1.0, {.weight = 2})}, {"host", stats(values)}, {"device", on_device(values)}};
  std::size_t allocations = 0;
  for (int step = 0; step < 60; ++step) {
    const std::size_t before = allocations_of_this_thread();
    worker.log(metrics, step);
    if (step >= 30) allocations += allocations_of_this_thread() - before;
    if (step == 0) CHECK(allocations_of_this_thread() > before);
    gpu_synchronize();
    tensor::gpu::queue_for(0).poll();
    worker.flush();
  }
  CHECK(allocations == 0);
}

}  // namespace
}  // namespace gatherd::test
