// The C++ snippets of docs/sdk.md and docs/record.md, with what they take for granted.
#include <array>

#include "gatherd/gatherd.h"

int main() try {
  const std::array<std::uint16_t, 4> ones = {0x3F80, 0x3F80, 0x3F80, 0x3F80};
  const void* gradient = ones.data();
  const std::int64_t n = ones.size();
  const auto device = gatherd::cpu;
  void* stream = nullptr;
  const double loss = 0.5;
  const int tokens = 8;
  const int step = 0;

  auto worker = gatherd::Worker::connect({.dir = "runs/exp1"});
  gatherd::TensorView grad{.data = gradient,
                           .dtype = gatherd::DType::bf16,
                           .shape = {n},
                           .device = device,
                           .stream = stream};
  worker.log({{"loss", gatherd::mean(loss, {.weight = tokens})}, {"grad", gatherd::norm(grad)}},
             step);
  double acc = worker.reduce({{"acc", 0.9}}, {.step = step, .phase = "val"}).at("acc").number();
  auto pending = worker.allgather(gatherd::async_op, gatherd::List{1, "a"});

  std::int64_t last_step = -1;
  gatherd::RunReader reader("runs/exp1");
  while (const auto row = reader.next()) last_step = row->step;

  return acc == 0.9 && pending.wait().size() == 1 && last_step == step ? 0 : 1;
} catch (const std::exception&) {
  return 1;
}
