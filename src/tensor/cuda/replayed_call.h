#pragma once

#include <memory>

#include "tensor/cuda/device_call.h"
#include "tensor/cuda/lender.h"

namespace gatherd::tensor::gpu {

/// A call that was captured in a CUDA graph. Each replay adds to totals in device memory of its
/// own.
///
/// The host is not told of replays, nor of their stream. So the graph waits for the event `touched`
/// before these kernels and records `replayed` after them, and whatever takes or clears the totals
/// runs on the driver's own stream, after `replayed` and before `touched`. That puts it between the
/// replays that were queued before it and those that are queued after.
class ReplayedCall {
 public:
  struct Resources {
    Memory memory;
    Event replayed;
    Event touched;
  };

  /// Adds the kernels of `call`, whose plan is finished, to the graph that its stream captures.
  static std::shared_ptr<ReplayedCall> capture(std::shared_ptr<Driver> driver,
                                               Lender<Resources>& lender,
                                               std::shared_ptr<const DeviceCall> call);

  [[nodiscard]] const DeviceCall& call() const { return *call_; }
  [[nodiscard]] bool may_be_replayed() const { return !in_graph_.expired(); }

  /// Queues a copy of the totals to `host`, and then `done`.
  void take(char* host, Event done) const;
  void clear() const;

 private:
  void enqueue_between_replays(KernelCall kernel, const Launch& launch, Event done) const;

  std::shared_ptr<Driver> driver_;
  std::shared_ptr<const DeviceCall> call_;
  std::shared_ptr<Resources> resources_;
  std::weak_ptr<void> in_graph_;
};

}  // namespace gatherd::tensor::gpu
