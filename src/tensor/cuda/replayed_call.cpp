#include "tensor/cuda/replayed_call.h"

#include <fmt/format.h>

#include <bit>

namespace gatherd::tensor::gpu {

std::shared_ptr<ReplayedCall> ReplayedCall::capture(std::shared_ptr<Driver> driver,
                                                    Lender<Resources>& lender,
                                                    std::shared_ptr<const DeviceCall> call) {
  constexpr std::size_t most_calls = 4096;
  constexpr std::size_t smallest_bytes = 4096;
  if (lender.lent() >= most_calls) {
    throw TooLarge(fmt::format("CUDA graphs may hold at most {} calls of add", most_calls));
  }
  const Plan& plan = call->plan();
  const std::size_t host_bytes = std::bit_ceil(std::max(plan.table_bytes(), smallest_bytes));
  const std::size_t device_bytes = std::bit_ceil(std::max(plan.device_bytes(), smallest_bytes));
  auto self = std::make_shared<ReplayedCall>();
  self->resources_ = lender.lend((std::uint64_t{host_bytes} << 32U) | device_bytes, [&] {
    return Resources{driver->allocate(host_bytes, device_bytes), driver->make_event(false),
                     driver->make_event(false)};
  });
  self->driver_ = std::move(driver);
  self->call_ = std::move(call);

  const Resources& resources = *self->resources_;
  const Launch launch = plan.write_table(resources.memory.host, resources.memory.device);
  self->enqueue_between_replays(plan.preparation(), launch, nullptr);
  const auto in_graph = std::make_shared<std::shared_ptr<Resources>>(self->resources_);
  self->in_graph_ = in_graph;
  self->driver_->enqueue({.stream = self->call_->stream(),
                          .wait_for = resources.touched,
                          .kernels = plan.kernels(),
                          .launch = launch,
                          .record = {resources.replayed},
                          .kept_by_graph = in_graph});
  return self;
}

void ReplayedCall::enqueue_between_replays(KernelCall kernel, const Launch& launch,
                                           Event done) const {
  driver_->enqueue({.stream = driver_->own_stream(),
                    .wait_for = resources_->replayed,
                    .kernels = {&kernel, 1},
                    .launch = launch,
                    .record = {resources_->touched, done}});
}

void ReplayedCall::take(char* host, Event done) const {
  const Plan& plan = call_->plan();
  enqueue_between_replays(plan.taking(), plan.launch_in({host, resources_->memory.device}), done);
}

void ReplayedCall::clear() const {
  const Plan& plan = call_->plan();
  Launch launch = plan.launch_in(resources_->memory);
  launch.table_bytes = 0;
  enqueue_between_replays(plan.preparation(), launch, nullptr);
}

}  // namespace gatherd::tensor::gpu
