#include "client/cpp/collectives/operations.h"

#include <fmt/format.h>

#include <unordered_map>

#include "base/storage.h"
#include "base/text.h"
#include "client/cpp/collectives/join/concat.h"
#include "client/cpp/collectives/join/merge.h"
#include "client/cpp/collectives/join/sparse.h"
#include "core/reduce/array_fold.h"
#include "core/reduce/element.h"
#include "core/reduce/folded_calls.h"
#include "proto/parts.h"
#include "proto/value_codec.h"
#include "tensor/cpu/reduce.h"

namespace gatherd::client {
namespace {

using Parts = std::vector<Bytes>;

/// For a round that the chief routes: `join` gets each member's payload, and their ranks. It
/// returns a `Value` or a `RoundResult`.
template <class Join>
Finish joined_by(const Request& request, Join join) {
  return [group = request.group(), join = std::move(join)](const Bytes& reply) -> RoundResult {
    const Parts parts = proto::split_parts(reply);
    if (parts.size() != group->ranks.size()) throw Malformed("the reply lacks a member");
    return {join(parts, group->ranks)};
  };
}

Finish returning(Value result) {
  return [result = std::move(result)](const Bytes& /*reply*/) { return RoundResult{result}; };
}

RoundResult decode_reduced(const Bytes& reply) { return {proto::decode_value(reply)}; }

Value decode_all(const Parts& parts, const Ranks& /*ranks*/) {
  List objects;
  for (const Bytes& part : parts) objects.push_back(proto::decode_value(part));
  return objects;
}

Value join_metrics_infos(const Parts& parts, const Ranks& /*ranks*/) {
  std::unordered_map<std::string, std::size_t> columns;
  std::vector<std::pair<Value, List>> values;
  List num_batches;
  for (std::size_t member = 0; member < parts.size(); ++member) {
    const MetricsInfo info = proto::decode_metrics_info(parts[member]);
    num_batches.emplace_back(info.num_batches);
    for (const auto& [name, value] : info.metrics) {
      const auto [column, is_new] =
          columns.emplace(proto::encode_value(name).view(), values.size());
      if (is_new) values.emplace_back(name, List(parts.size()));
      values[column->second].second[member] = value;
    }
  }
  Dict metrics;
  for (auto& [name, column] : values) metrics.append(std::move(name), std::move(column));
  return Tuple{{std::move(metrics), std::move(num_batches)}};
}

Dict average_batch(std::size_t index, const std::vector<Parts>& batches, const Ranks& ranks) {
  core::KeyRules no_rules;
  core::Tally tally;
  for (std::size_t member = 0; member < ranks.size(); ++member) {
    if (index >= batches[member].size()) continue;
    core::for_each_named(
        batches[member][index].view(), nullptr,
        [&](std::string_view name, proto::Reader& in) { tally.add(name, in, no_rules); });
    tally.end_call(ranks[member]);
  }
  const core::Combined combined = tally.finish(ranks, no_rules);
  for (auto [key, failure] : combined.errors) {
    failure.message = fmt::format("average_batches: batch {}, key {}: {}", index, quote(key),
                                  printable(failure.message));
    failure.raise();
  }
  Dict averages;
  for (const auto& [name, value] : combined.metrics_and_text()) {
    const auto* array = value.get_if<Array>();
    const bool is_number = array != nullptr && array->shape.empty() && array->dtype == DType::f64;
    averages.append(name, is_number ? core::load<double>(array->data.data()) : value);
  }
  return averages;
}

Value average_all_batches(const Parts& parts, const Ranks& ranks) {
  std::vector<Parts> batches;
  std::size_t most = 0;
  for (const Bytes& part : parts) {
    most = std::max(most, batches.emplace_back(proto::split_parts(part)).size());
  }
  List averages;
  for (std::size_t i = 0; i < most; ++i) averages.emplace_back(average_batch(i, batches, ranks));
  return averages;
}

Bytes resolved(Request& request, Capture& capture, core::Time when) {
  const CapturedValues& values = capture.values();
  const auto timed = [&](std::string_view ready) {
    return request.session().with_timed_rates(ready, request.group()->id, request.call().phase,
                                              when);
  };
  if (values.pending.empty())
    return capture.may_have_rates() ? timed(values.bytes.view()) : copy_of(values.bytes.view());
  values.wait_until_ready(request.gpu_wait());
  proto::Writer all;
  values.write_to(all);
  return timed(all.view());
}

}  // namespace

Pending barrier(Request& request) { return request.send({}, returning(none)); }

void choose_row(Request& request, std::optional<std::int64_t> step,
                std::optional<std::string> phase) {
  if (step.has_value() != phase.has_value()) {
    throw InvalidArgument("reduce takes both step and phase, to write a row, or neither");
  }
  request.call().step = step;
  if (phase) request.call().phase = std::move(*phase);
}

Pending reduce(Request& request, Capture& capture) {
  if (capture.has_device_work()) capture.submit(request.gpu_wait());
  return request.send(resolved(request, capture, std::chrono::steady_clock::now()), decode_reduced);
}

Pending reduce_planned(Request& request, const proto::SharedKeySet& keys,
                       std::span<const double> numbers) {
  return request.send(CallPlan::nameless(numbers), decode_reduced, keys);
}

Pending gather_metrics(Request& request, const MetricsInfo& info) {
  if (info.num_batches < 0) {
    throw InvalidArgument(
        fmt::format("num_batches is {}, and must be 0 or more", info.num_batches));
  }
  const bool is_root = request.set_root("dst", std::nullopt) == request.session().rank();
  return request.send(proto::encode_metrics_info(info), is_root
                                                            ? joined_by(request, join_metrics_infos)
                                                            : returning(Tuple{{none, none}}));
}

Pending average_batches(Request& request, std::vector<Capture>& batches) {
  const KeepWaiting gpu_wait = request.gpu_wait();
  for (Capture& batch : batches) batch.submit(gpu_wait);
  Parts encoded;
  for (Capture& batch : batches) {
    batch.values().wait_until_ready(gpu_wait);
    proto::Writer values;
    batch.values().write_to(values);
    encoded.push_back(std::move(values).finish());
  }
  const proto::Rope payload = proto::join_parts(encoded);
  return request.send(payload.slice(0, payload.size()), joined_by(request, average_all_batches));
}

Pending gather(Request& request, const Value& object, std::optional<Rank> dst) {
  const bool is_root = request.set_root("dst", dst) == request.session().rank();
  return request.send(proto::encode_value(object),
                      is_root ? joined_by(request, decode_all) : returning(none));
}

Pending allgather(Request& request, const Value& object) {
  return request.send(proto::encode_value(object), joined_by(request, decode_all));
}

Pending broadcast(Request& request, const Value& object, std::optional<Rank> src) {
  const Rank source = request.set_root("src", src);
  return request.send(source == request.session().rank() ? proto::encode_value(object) : Bytes(),
                      joined_by(request, [source](const Parts& parts, const Ranks& ranks) {
                        const auto member = std::ranges::lower_bound(ranks, source) - ranks.begin();
                        return proto::decode_value(parts[static_cast<std::size_t>(member)]);
                      }));
}

Pending merge(Request& request, const Dict& columns, const std::optional<std::string>& unique_by,
              std::optional<Rank> dst) {
  const bool gets_result = !dst || request.set_root("dst", dst) == request.session().rank();
  if (unique_by) request.call().arguments = "unique_by=" + *unique_by;
  return request.send(encode_columns(columns, unique_by),
                      joined_by(request, [=](const Parts& parts, const Ranks& ranks) {
                        return merge_columns(parts, ranks, unique_by, gets_result);
                      }));
}

Pending allreduce(Request& request, const Array& array, const std::string& op) {
  if (!core::array_op_named(op)) {
    throw InvalidArgument(fmt::format("op is {}, and must be sum, mean, min or max", quote(op)));
  }
  if (array.dtype == DType::opaque) {
    throw UnsupportedType(fmt::format("allreduce needs real numbers, not {}", to_string(array)));
  }
  request.call().arguments = "op=" + op;
  return request.send(proto::encode_value(array), [kind = array.kind](const Bytes& reply) {
    Array result = proto::decode_array(reply);
    result.data = copy_of(result.data.view());
    result.kind = kind;
    return RoundResult{std::move(result)};
  });
}

Pending concat(Request& request, const Array& array, std::int64_t axis) {
  request.call().arguments = fmt::format("axis={}", axis);
  return request.send(proto::encode_value(array),
                      joined_by(request, [axis](const Parts& parts, const Ranks& ranks) {
                        std::vector<Array> arrays;
                        for (const Bytes& part : parts) arrays.push_back(proto::decode_array(part));
                        return Value(concatenate(arrays, ranks, axis));
                      }));
}

Pending allreduce_sparse(Request& request, const List& slices, const std::string& op,
                         bool coalesce) {
  if (op != "sum" && op != "mean") {
    throw InvalidArgument(fmt::format("op is {}, and must be sum or mean", quote(op)));
  }
  request.call().arguments = fmt::format("op={}, coalesce={}", op, coalesce);
  return request.send(
      proto::encode_value(slices),
      joined_by(request, [mean = op == "mean", coalesce](const Parts& parts, const Ranks& ranks) {
        return Value(join_sparse(parts, ranks, mean, coalesce));
      }));
}

Array borrow_or_copy(const TensorView& view, const KeepWaiting& keep_waiting) {
  const auto size =
      static_cast<std::size_t>(tensor::validate({.value = &view})) * size_of(view.dtype);
  Array array{.dtype = view.dtype, .shape = view.shape};
  if (view.device == cpu && view.strides.empty()) {
    array.data = Bytes(nullptr, {static_cast<const char*>(view.data), size});
    return array;
  }
  Storage storage(size);
  if (view.device == cpu) {
    tensor::pack_on_cpu(view, storage.data());
  } else if (size > 0) {
    tensor::gpu::pack_from_device(view, storage.data(), keep_waiting);
  }
  array.data = std::move(storage).freeze();
  return array;
}

Array copy_to_host(const TensorView& view, const KeepWaiting& keep_waiting) {
  Array array = borrow_or_copy(view, keep_waiting);
  if (array.data.data() == view.data) array.data = copy_of(array.data.view());
  return array;
}

}  // namespace gatherd::client
