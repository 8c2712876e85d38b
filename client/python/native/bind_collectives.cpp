#include <fmt/format.h>

#include "client/cpp/collectives/join/sparse.h"
#include "client/cpp/collectives/operations.h"
#include "client/python/native/bindings.h"
#include "client/python/native/metric_reader.h"
#include "client/python/native/objects.h"
#include "client/python/native/planned_calls.h"

namespace gatherd::python {
namespace {

using client::Pending;
using client::Request;
using proto::CallKind;

class RoundHandle {
 public:
  RoundHandle(SessionHandle session, Pending round)
      : session_(std::move(session)), round_(std::move(round)) {}

  /// Converts once, since arrays share the result's memory.
  nb::object wait() {
    const Value* result = nullptr;
    {
      const Unlocked unlocked(!round_->has_result());
      result = round_->wait_unless_reals();
    }
    if (!result_.is_valid())
      result_ = result != nullptr ? to_python(*result) : dict_of(round_->reals());
    if (const std::string warning = round_->take_warning(); !warning.empty()) {
      nb::module_::import_("gatherd._errors").attr("warn")(to_str(warning));
    }
    return result_;
  }

  bool done() {
    const Unlocked unlocked;
    return round_->done();
  }

 private:
  SessionHandle session_;
  Pending round_;
  nb::object result_;
};

std::optional<std::string> optional_text(nb::handle object, std::string_view what) {
  return object.is_none() ? std::nullopt : std::optional(std::string(text_of(object, what)));
}

std::shared_ptr<const client::Members> members_of(nb::handle group) {
  if (group.is_none()) return nullptr;
  if (nb::isinstance<GroupHandle>(group)) return nb::cast<const GroupHandle&>(group).members;
  throw UnsupportedType(
      fmt::format("group must come from Worker.group(), and is {}", class_name(group)));
}

/// Runs the C++ part of a call. The arguments are converted by then, under the GIL.
template <class Send, class... Arguments>
Pending unlocked(Send send, Arguments&&... arguments) {
  const Unlocked scope;
  return send(std::forward<Arguments>(arguments)...);
}

Pending barrier(Request& request) { return unlocked(client::barrier, request); }

Pending reduce(Request& request, nb::handle metrics, nb::handle step, nb::handle phase) {
  const client::BorrowedCapture capture;
  const auto choose_row = [&] {
    client::choose_row(request, step.is_none() ? std::nullopt : std::optional(step_of(step)),
                       optional_text(phase, "phase"));
  };
  if (const auto plan = read_by_plan(metrics, capture->spare_numbers())) {
    choose_row();
    const proto::SharedKeySet& keys = plan->keys();
    // To take the GIL back in between could cost another thread's whole turn.
    const Unlocked scope;
    Pending round = client::reduce_planned(request, keys, capture->spare_numbers());
    if (!request.is_async) round->wait_unless_reals();
    return round;
  }
  MetricReader reader(*capture, {});
  reader.read_without_plan(metrics);
  choose_row();
  return unlocked(client::reduce, request, *capture);
}

Dict read_dict(ObjectReader& objects, nb::handle mapping, std::string_view what) {
  if (!nb::hasattr(mapping, "keys")) {
    throw UnsupportedType(fmt::format("{} must be a dict, not {}", what, class_name(mapping)));
  }
  Dict dict;
  for (const nb::handle key : mapping.attr("keys")()) {
    Value name = objects.read(key);
    try {
      dict.append(name, objects.read(mapping[key]));
    } catch (const UnsupportedType& error) {
      throw UnsupportedType(fmt::format("key {}: {}", to_string(name), error.what()));
    }
  }
  return dict;
}

Pending gather_metrics(Request& request, nb::handle metrics, nb::handle num_batches) {
  ObjectReader objects;
  return unlocked(
      client::gather_metrics, request,
      MetricsInfo{read_dict(objects, metrics, "metrics"), integer_of(num_batches, "num_batches")});
}

Pending average_batches(Request& request, nb::handle batches) {
  const nb::list all(batches);
  std::vector<client::Capture> captures(all.size());
  std::deque<MetricReader> readers;
  for (const nb::handle batch : all) {
    readers
        .emplace_back(captures.at(readers.size()),
                      MetricReader::Options{.bare_values_are_elementwise = true})
        .read(batch);
  }
  return unlocked(client::average_batches, request, captures);
}

Pending gather(Request& request, nb::handle object, nb::handle dst) {
  ObjectReader objects;
  return unlocked(client::gather, request, objects.read(object), rank_of(dst, "dst"));
}

Pending allgather(Request& request, nb::handle object) {
  ObjectReader objects;
  return unlocked(client::allgather, request, objects.read(object));
}

Pending broadcast(Request& request, nb::handle object, nb::handle src) {
  ObjectReader objects;
  const Rank source = request.set_root("src", rank_of(src, "src"));
  return unlocked(client::broadcast, request,
                  source == request.session().rank() ? objects.read(object) : none, source);
}

Pending merge(Request& request, nb::handle columns, nb::handle unique_by, nb::handle dst) {
  ObjectReader objects;
  return unlocked(client::merge, request, read_dict(objects, columns, "what merge joins"),
                  optional_text(unique_by, "unique_by"), rank_of(dst, "dst"));
}

Pending allreduce(Request& request, nb::handle array, nb::handle op) {
  ObjectReader objects;
  return unlocked(client::allreduce, request, objects.read_array(array, request.gpu_wait()),
                  std::string(text_of(op, "op")));
}

Pending concat(Request& request, nb::handle array, nb::handle axis) {
  ObjectReader objects;
  return unlocked(client::concat, request, objects.read_array(array, request.gpu_wait()),
                  integer_of(axis, "axis"));
}

Pending allreduce_sparse(Request& request, nb::handle all, nb::handle op, nb::handle coalesce) {
  ObjectReader objects;
  List encoded;
  for (const nb::handle slices : all) {
    if (!nb::hasattr(slices, "dense_shape")) {
      throw UnsupportedType(
          fmt::format("allreduce_sparse takes IndexedSlices, not {}", class_name(slices)));
    }
    IndexedSlices converted{objects.read_array(slices.attr("indices"), request.gpu_wait()),
                            objects.read_array(slices.attr("values"), request.gpu_wait()),
                            {}};
    for (const nb::handle extent : slices.attr("dense_shape")) {
      converted.dense_shape.push_back(integer_of(extent, "an extent of dense_shape"));
    }
    encoded.push_back(client::to_value(converted));
  }
  return unlocked(client::allreduce_sparse, request, encoded, std::string(text_of(op, "op")),
                  static_cast<bool>(nb::bool_(coalesce)));
}

/// Tells the other members why this one's call failed, and rethrows.
[[noreturn]] void give_up(Request& request, const std::string& reason) {
  {
    const Unlocked scope;
    request.give_up(reason);
  }
  throw;
}

/// The method gets a tuple of the tag, timeout, group and async_op, and then
/// the arguments of `send`. It returns the result, or a handle.
template <class... Handles>
void define(nb::class_<SessionHandle>& session, CallKind kind,
            Pending (*send)(Request&, Handles...)) {
  const auto method = [kind, send](const SessionHandle& self, const nb::tuple& common,
                                   Handles... arguments) {
    Request request(self.session, kind, members_of(common[2]), caller());
    Pending round;
    try {
      request.set_options(optional_text(common[0], "tag").value_or(""),
                          seconds_of(common[1], "timeout"));
      request.is_async = static_cast<bool>(nb::bool_(common[3]));
      round = send(request, arguments...);
    } catch (const nb::python_error& error) {
      give_up(request, describe(error));
    } catch (const std::exception& error) {
      give_up(request, error.what());
    }
    RoundHandle handle(SessionHandle(self.session), std::move(round));
    return request.is_async ? nb::cast(std::move(handle)) : handle.wait();
  };
  session.def(std::string(name_of(kind)).c_str(), method, nb::arg(),
              (static_cast<void>(sizeof(Handles)), nb::arg().none())...);
}

}  // namespace

void bind_collectives(nb::module_& module, nb::class_<SessionHandle>& session) {
  nb::class_<RoundHandle>(module, "Round")
      .def("wait", &RoundHandle::wait)
      .def("done", &RoundHandle::done);
  define(session, CallKind::barrier, barrier);
  define(session, CallKind::reduce, reduce);
  define(session, CallKind::gather_metrics, gather_metrics);
  define(session, CallKind::average_batches, average_batches);
  define(session, CallKind::gather, gather);
  define(session, CallKind::allgather, allgather);
  define(session, CallKind::broadcast, broadcast);
  define(session, CallKind::merge, merge);
  define(session, CallKind::allreduce, allreduce);
  define(session, CallKind::concat, concat);
  define(session, CallKind::allreduce_sparse, allreduce_sparse);
}

}  // namespace gatherd::python
