#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gatherd/accumulator.h"
#include "gatherd/call_options.h"
#include "gatherd/handle.h"
#include "gatherd/in_collective.h"
#include "gatherd/indexed_slices.h"
#include "gatherd/metrics_info.h"
#include "gatherd/timer.h"

namespace gatherd {

namespace client {
class Session;
}

struct GatheredMetrics {
  /// For each name a `List` in rank order, with `none` where a rank lacks the name.
  Dict metrics;
  std::vector<std::int64_t> num_batches;
};

/// One rank of a job. Any thread may use it, and a process may hold several.
class Worker {
 public:
  /// Returns once the chief has admitted this rank, without waiting for the others.
  static Worker connect(const ConnectOptions& options = {});

  Worker(Worker&& other) noexcept;
  Worker& operator=(Worker&& other) noexcept;
  /// Closes. During an exception, the other ranks are told that this one failed.
  ~Worker();

  [[nodiscard]] Rank rank() const;
  [[nodiscard]] std::int32_t world_size() const;
  [[nodiscard]] const std::string& dir() const;

  /// Captures the values and returns: it never waits for the GPU, the chief or another rank.
  void log(MetricsView metrics, std::int64_t step, const LogOptions& options = {},
           CallSite site = {});

  /// Times a section until the result is destroyed. This rank's next `log` records it.
  Timer timer(std::string name, CallSite site = {});
  /// The same on a device. A template, so that `{}` still means the call site above.
  template <class = void>
  Timer timer(std::string name, const TimerOptions& options, CallSite site = {}) {
    return {session(), std::move(name), options, site};
  }

  /// Keep the result while in a collective that is not gatherd's, so that a hang names its cause.
  InCollective in_collective(std::string_view name, const InCollectiveOptions& options = {});

  /// Adds to the config of `ConnectOptions`, replacing the keys that it has. Never waits.
  void add_config(const Dict& config);

  /// Waits until the chief holds all that was logged. False if it does not by the deadline.
  bool flush();

  /// The newest row that this rank has heard of, for display. Never waits.
  [[nodiscard]] std::optional<Dict> latest(std::string_view phase = "train") const;

  /// Flushes and leaves the job. With an `error`, the other ranks are told that this one failed.
  void close(const std::string& error = {});

  /// Needs no communication.
  [[nodiscard]] Group group(Ranks ranks, const std::string& name = {}) const;
  /// The ranks on this host. Waits until all ranks have connected.
  Group local_group(std::optional<Seconds> timeout = {}, CallSite site = {});

  // The collectives. Every member of a group makes the same calls in the same order, and lists
  // are in rank order.

  /// The reduced metrics, with the same bits on every member.
  Dict reduce(MetricsView metrics, const ReduceOptions& options = {}, CallSite site = {});
  Handle<Dict> reduce(AsyncOp async, MetricsView metrics, const ReduceOptions& options = {},
                      CallSite site = {});

  /// Every member's values, on the lowest rank only.
  std::optional<GatheredMetrics> gather_metrics(const MetricsInfo& info,
                                                const CallOptions& options = {},
                                                CallSite site = {});
  Handle<std::optional<GatheredMetrics>> gather_metrics(AsyncOp async, const MetricsInfo& info,
                                                        const CallOptions& options = {},
                                                        CallSite site = {});

  /// For each batch index, the mean of each value over the members that have it.
  std::vector<Dict> average_batches(const std::vector<Metrics>& batches,
                                    const CallOptions& options = {}, CallSite site = {});
  Handle<std::vector<Dict>> average_batches(AsyncOp async, const std::vector<Metrics>& batches,
                                            const CallOptions& options = {}, CallSite site = {});

  void barrier(const CallOptions& options = {}, CallSite site = {});
  Handle<void> barrier(AsyncOp async, const CallOptions& options = {}, CallSite site = {});

  /// Every member's object, on `dst` only.
  std::optional<List> gather(const Value& object, const GatherOptions& options = {},
                             CallSite site = {});
  Handle<std::optional<List>> gather(AsyncOp async, const Value& object,
                                     const GatherOptions& options = {}, CallSite site = {});

  List allgather(const Value& object, const CallOptions& options = {}, CallSite site = {});
  Handle<List> allgather(AsyncOp async, const Value& object, const CallOptions& options = {},
                         CallSite site = {});

  /// The object of `src`. The others' is ignored.
  Value broadcast(const Value& object, const BroadcastOptions& options = {}, CallSite site = {});
  Handle<Value> broadcast(AsyncOp async, const Value& object, const BroadcastOptions& options = {},
                          CallSite site = {});

  /// Each key's lists, tuples or arrays, joined on axis 0.
  std::optional<Dict> merge(const Dict& columns, const MergeOptions& options = {},
                            CallSite site = {});
  Handle<std::optional<Dict>> merge(AsyncOp async, const Dict& columns,
                                    const MergeOptions& options = {}, CallSite site = {});

  /// Elementwise, over arrays of one type and shape.
  Array allreduce(const Operand& array, const AllreduceOptions& options = {}, CallSite site = {});
  Handle<Array> allreduce(AsyncOp async, const Operand& array, const AllreduceOptions& options = {},
                          CallSite site = {});

  /// The arrays joined on an axis, on which their lengths may differ.
  Array concat(const Operand& array, const ConcatOptions& options = {}, CallSite site = {});
  Handle<Array> concat(AsyncOp async, const Operand& array, const ConcatOptions& options = {},
                       CallSite site = {});

  /// The members' indices and values, joined.
  IndexedSlices allreduce_sparse(const IndexedSlices& slices, const SparseOptions& options = {},
                                 CallSite site = {});
  Handle<IndexedSlices> allreduce_sparse(AsyncOp async, const IndexedSlices& slices,
                                         const SparseOptions& options = {}, CallSite site = {});

  std::vector<IndexedSlices> allreduce_sparse(const std::vector<IndexedSlices>& slices,
                                              const SparseOptions& options = {},
                                              CallSite site = {});
  Handle<std::vector<IndexedSlices>> allreduce_sparse(AsyncOp async,
                                                      const std::vector<IndexedSlices>& slices,
                                                      const SparseOptions& options = {},
                                                      CallSite site = {});

 private:
  friend struct detail::Access;

  friend class Guest;
  explicit Worker(std::shared_ptr<client::Session> session);
  [[nodiscard]] const std::shared_ptr<client::Session>& session() const;

  std::shared_ptr<client::Session> session_;
  int exceptions_at_start_;
};

inline Worker connect(const ConnectOptions& options = {}) { return Worker::connect(options); }

/// Copies a tensor into host memory, so that it can be part of a `Value`. Waits for its stream.
Array to_array(const TensorView& view);

}  // namespace gatherd
