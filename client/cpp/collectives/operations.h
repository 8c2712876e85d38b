#pragma once

#include "client/cpp/collectives/request.h"
#include "gatherd/metrics_info.h"

/// Each of these fills in a request and sends it, and belongs inside `Request::prepare`. The
/// results are those that Python returns.
namespace gatherd::client {

using Pending = std::shared_ptr<PendingRound>;

Pending barrier(Request& request);
/// Comes before either `reduce`.
void choose_row(Request& request, std::optional<std::int64_t> step,
                std::optional<std::string> phase);
Pending reduce(Request& request, Capture& capture);
Pending reduce_planned(Request& request, const proto::SharedKeySet& keys,
                       std::span<const double> numbers);
/// The result is a tuple of the dict and the list, or of two Nones.
Pending gather_metrics(Request& request, const MetricsInfo& info);
/// Bare values must have been captured as elementwise.
Pending average_batches(Request& request, std::vector<Capture>& batches);

Pending gather(Request& request, const Value& object, std::optional<Rank> dst);
Pending allgather(Request& request, const Value& object);
Pending broadcast(Request& request, const Value& object, std::optional<Rank> src);
Pending merge(Request& request, const Dict& columns, const std::optional<std::string>& unique_by,
              std::optional<Rank> dst);

Pending allreduce(Request& request, const Array& array, const std::string& op);
Pending concat(Request& request, const Array& array, std::int64_t axis);
/// `slices` and the result are lists of tuples of indices, values and a tuple of extents.
Pending allreduce_sparse(Request& request, const List& slices, const std::string& op,
                         bool coalesce);

/// A dense host array with the view's elements. Where it can, it points into the view's memory.
Array borrow_or_copy(const TensorView& view, const KeepWaiting& keep_waiting);
/// The same, always with memory of its own.
Array copy_to_host(const TensorView& view, const KeepWaiting& keep_waiting);

}  // namespace gatherd::client
