// Each collective is described once, by its kind, how it is sent and how its result is read.
#include "client/cpp/access.h"
#include "client/cpp/collectives/join/sparse.h"
#include "client/cpp/collectives/operations.h"

namespace gatherd {
namespace {

using client::Pending;
using client::Request;
using detail::Access;
using proto::CallKind;

template <class T>
struct Returns {
  static T result(const Value& value) { return value.as<T>(); }
};

template <class T>
struct MayReturn {
  static std::optional<T> result(const Value& value) {
    return value.is<None>() ? std::nullopt : std::optional(value.as<T>());
  }
};

Array array_of(const Request& request, const Operand& operand) {
  const auto view = operand.view();
  if (!view) throw UnsupportedType("an array is needed, not none");
  return client::borrow_or_copy(*view, request.gpu_wait());
}

struct Reduce : Returns<Dict> {
  static constexpr CallKind kind = CallKind::reduce;
  static Pending send(Request& request, MetricsView metrics, const ReduceOptions& options) {
    const client::BorrowedCapture capture;
    if (auto* accumulation = Access::accumulation(metrics)) accumulation->copy_into(*capture);
    for (const NamedMetric& metric : Access::metrics(metrics))
      detail::capture_metric(*capture, metric);
    client::choose_row(request, options.step, options.phase);
    return client::reduce(request, *capture);
  }
};

struct GatherMetrics {
  static constexpr CallKind kind = CallKind::gather_metrics;
  static Pending send(Request& request, const MetricsInfo& info, const CallOptions& /*options*/) {
    return client::gather_metrics(request, info);
  }
  static std::optional<GatheredMetrics> result(const Value& value) {
    const List& pair = value.as<Tuple>().items;
    if (pair[0].is<None>()) return std::nullopt;
    GatheredMetrics gathered{pair[0].as<Dict>(), {}};
    for (const Value& count : pair[1].as<List>())
      gathered.num_batches.push_back(count.as<std::int64_t>());
    return gathered;
  }
};

struct AverageBatches {
  static constexpr CallKind kind = CallKind::average_batches;
  static Pending send(Request& request, const std::vector<Metrics>& batches,
                      const CallOptions& /*options*/) {
    std::vector<client::Capture> captures(batches.size());
    for (std::size_t i = 0; i < batches.size(); ++i) {
      for (const NamedMetric& metric : batches[i])
        detail::capture_metric(captures[i], metric, true);
    }
    return client::average_batches(request, captures);
  }
  static std::vector<Dict> result(const Value& value) {
    std::vector<Dict> averages;
    for (const Value& batch : value.as<List>()) averages.push_back(batch.as<Dict>());
    return averages;
  }
};

struct Barrier {
  static constexpr CallKind kind = CallKind::barrier;
  static Pending send(Request& request, None /*input*/, const CallOptions& /*options*/) {
    return client::barrier(request);
  }
  static void result(const Value& /*value*/) {}
};

struct GatherObjects : MayReturn<List> {
  static constexpr CallKind kind = CallKind::gather;
  static Pending send(Request& request, const Value& object, const GatherOptions& options) {
    return client::gather(request, object, options.dst);
  }
};

struct Allgather : Returns<List> {
  static constexpr CallKind kind = CallKind::allgather;
  static Pending send(Request& request, const Value& object, const CallOptions& /*options*/) {
    return client::allgather(request, object);
  }
};

struct Broadcast {
  static constexpr CallKind kind = CallKind::broadcast;
  static Pending send(Request& request, const Value& object, const BroadcastOptions& options) {
    return client::broadcast(request, object, options.src);
  }
  static Value result(const Value& value) { return value; }
};

struct Merge : MayReturn<Dict> {
  static constexpr CallKind kind = CallKind::merge;
  static Pending send(Request& request, const Dict& columns, const MergeOptions& options) {
    return client::merge(request, columns, options.unique_by, options.dst);
  }
};

struct Allreduce : Returns<Array> {
  static constexpr CallKind kind = CallKind::allreduce;
  static Pending send(Request& request, const Operand& array, const AllreduceOptions& options) {
    return client::allreduce(request, array_of(request, array), options.op);
  }
};

struct Concat : Returns<Array> {
  static constexpr CallKind kind = CallKind::concat;
  static Pending send(Request& request, const Operand& array, const ConcatOptions& options) {
    return client::concat(request, array_of(request, array), options.axis);
  }
};

struct ManySparse {
  static constexpr CallKind kind = CallKind::allreduce_sparse;
  static Pending send(Request& request, const std::vector<IndexedSlices>& all,
                      const SparseOptions& options) {
    List encoded;
    for (const IndexedSlices& slices : all) encoded.push_back(client::to_value(slices));
    return client::allreduce_sparse(request, encoded, options.op, options.coalesce);
  }
  static std::vector<IndexedSlices> result(const Value& value) {
    std::vector<IndexedSlices> all;
    for (const Value& slices : value.as<List>()) all.push_back(client::to_slices(slices));
    return all;
  }
};

struct OneSparse {
  static constexpr CallKind kind = CallKind::allreduce_sparse;
  static Pending send(Request& request, const IndexedSlices& slices, const SparseOptions& options) {
    return ManySparse::send(request, {slices}, options);
  }
  static IndexedSlices result(const Value& value) { return ManySparse::result(value).at(0); }
};

template <class Collective, class Input, class Options>
auto send(Request& request, const Input& input, const Options& options) {
  return Access::handle(request.prepare([&] {
    request.set_options(options.tag, options.timeout);
    return Collective::send(request, input, options);
  }),
                        &Collective::result);
}

template <class Collective, class Input, class Options>
auto begin(const std::shared_ptr<client::Session>& session, const Input& input,
           const Options& options, CallSite site) {
  Request request(session, Collective::kind, Access::members(options.group), site);
  return send<Collective>(request, input, options);
}

/// The request outlives the wait, which keeps other threads off the group.
template <class Collective, class Input, class Options>
auto run(const std::shared_ptr<client::Session>& session, const Input& input,
         const Options& options, CallSite site) {
  Request request(session, Collective::kind, Access::members(options.group), site);
  return send<Collective>(request, input, options).wait();
}

}  // namespace

Dict Worker::reduce(MetricsView metrics, const ReduceOptions& options, CallSite site) {
  return run<Reduce>(session(), metrics, options, site);
}
Handle<Dict> Worker::reduce(AsyncOp /*async*/, MetricsView metrics, const ReduceOptions& options,
                            CallSite site) {
  return begin<Reduce>(session(), metrics, options, site);
}

std::optional<GatheredMetrics> Worker::gather_metrics(const MetricsInfo& info,
                                                      const CallOptions& options, CallSite site) {
  return run<GatherMetrics>(session(), info, options, site);
}
Handle<std::optional<GatheredMetrics>> Worker::gather_metrics(AsyncOp /*async*/,
                                                              const MetricsInfo& info,
                                                              const CallOptions& options,
                                                              CallSite site) {
  return begin<GatherMetrics>(session(), info, options, site);
}

std::vector<Dict> Worker::average_batches(const std::vector<Metrics>& batches,
                                          const CallOptions& options, CallSite site) {
  return run<AverageBatches>(session(), batches, options, site);
}
Handle<std::vector<Dict>> Worker::average_batches(AsyncOp /*async*/,
                                                  const std::vector<Metrics>& batches,
                                                  const CallOptions& options, CallSite site) {
  return begin<AverageBatches>(session(), batches, options, site);
}

void Worker::barrier(const CallOptions& options, CallSite site) {
  run<Barrier>(session(), none, options, site);
}
Handle<void> Worker::barrier(AsyncOp /*async*/, const CallOptions& options, CallSite site) {
  return begin<Barrier>(session(), none, options, site);
}

std::optional<List> Worker::gather(const Value& object, const GatherOptions& options,
                                   CallSite site) {
  return run<GatherObjects>(session(), object, options, site);
}
Handle<std::optional<List>> Worker::gather(AsyncOp /*async*/, const Value& object,
                                           const GatherOptions& options, CallSite site) {
  return begin<GatherObjects>(session(), object, options, site);
}

List Worker::allgather(const Value& object, const CallOptions& options, CallSite site) {
  return run<Allgather>(session(), object, options, site);
}
Handle<List> Worker::allgather(AsyncOp /*async*/, const Value& object, const CallOptions& options,
                               CallSite site) {
  return begin<Allgather>(session(), object, options, site);
}

Value Worker::broadcast(const Value& object, const BroadcastOptions& options, CallSite site) {
  return run<Broadcast>(session(), object, options, site);
}
Handle<Value> Worker::broadcast(AsyncOp /*async*/, const Value& object,
                                const BroadcastOptions& options, CallSite site) {
  return begin<Broadcast>(session(), object, options, site);
}

std::optional<Dict> Worker::merge(const Dict& columns, const MergeOptions& options, CallSite site) {
  return run<Merge>(session(), columns, options, site);
}
Handle<std::optional<Dict>> Worker::merge(AsyncOp /*async*/, const Dict& columns,
                                          const MergeOptions& options, CallSite site) {
  return begin<Merge>(session(), columns, options, site);
}

Array Worker::allreduce(const Operand& array, const AllreduceOptions& options, CallSite site) {
  return run<Allreduce>(session(), array, options, site);
}
Handle<Array> Worker::allreduce(AsyncOp /*async*/, const Operand& array,
                                const AllreduceOptions& options, CallSite site) {
  return begin<Allreduce>(session(), array, options, site);
}

Array Worker::concat(const Operand& array, const ConcatOptions& options, CallSite site) {
  return run<Concat>(session(), array, options, site);
}
Handle<Array> Worker::concat(AsyncOp /*async*/, const Operand& array, const ConcatOptions& options,
                             CallSite site) {
  return begin<Concat>(session(), array, options, site);
}

IndexedSlices Worker::allreduce_sparse(const IndexedSlices& slices, const SparseOptions& options,
                                       CallSite site) {
  return run<OneSparse>(session(), slices, options, site);
}
Handle<IndexedSlices> Worker::allreduce_sparse(AsyncOp /*async*/, const IndexedSlices& slices,
                                               const SparseOptions& options, CallSite site) {
  return begin<OneSparse>(session(), slices, options, site);
}

std::vector<IndexedSlices> Worker::allreduce_sparse(const std::vector<IndexedSlices>& slices,
                                                    const SparseOptions& options, CallSite site) {
  return run<ManySparse>(session(), slices, options, site);
}
Handle<std::vector<IndexedSlices>> Worker::allreduce_sparse(
    AsyncOp /*async*/, const std::vector<IndexedSlices>& slices, const SparseOptions& options,
    CallSite site) {
  return begin<ManySparse>(session(), slices, options, site);
}

}  // namespace gatherd
