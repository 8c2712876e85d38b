#pragma once

#include <deque>
#include <mutex>

#include "client/cpp/values/capture.h"
#include "client/cpp/values/rereading.h"
#include "core/reduce/metric_table.h"

namespace gatherd::client {

/// The state of an `Accumulator`. Thread-safe.
class Accumulation {
 public:
  /// The capture must be submitted.
  void add(Capture& capture);
  void clear();
  void copy_into(Capture& capture);

  /// For the binding, whose own lock guards it.
  Rereading rereading;

 private:
  void fold(std::string_view values);
  void fold_what_is_ready();

  std::mutex mutex_;
  std::unique_ptr<core::MetricTable> table_ = std::make_unique<core::MetricTable>();
  /// In the order of the calls. The first waits for the GPU.
  std::deque<CapturedValues> waiting_;
  std::vector<Replayed> replayed_;
};

/// For a wait on the GPU that belongs to no worker, and so has the default timeout.
KeepWaiting default_gpu_wait(void (*check_interrupt)());

}  // namespace gatherd::client
