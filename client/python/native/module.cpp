#include <nanobind/stl/string.h>

#include "client/python/native/bindings.h"
#include "client/python/native/metric_reader.h"
#include "client/python/native/objects.h"
#include "core/reduce/owners.h"
#include "os/process.h"

namespace gatherd::python {
namespace {

void accumulate(client::Accumulation& self, nb::handle metrics) {
  const client::BorrowedCapture capture;
  capture->allow_replay();
  MetricReader reader(*capture, {.rereading = [&]() -> auto& { return self.rereading; }});
  reader.read(metrics);
  if (capture->has_device_work()) {
    const Unlocked unlocked;
    capture->submit(client::default_gpu_wait(check_signals));
  }
  self.add(*capture);
}

Metric make_metric(std::size_t reducer, nb::object value, nb::object weight, nb::object where,
                   nb::handle replicas, nb::handle elementwise, nb::object option) {
  // It may be passed to several calls.
  for (nb::object* operand : {&value, &weight, &where, &option}) {
    if (PyIter_Check(operand->ptr()) != 0 || PyDictValues_Check(operand->ptr()))
      *operand = nb::tuple(*operand);
  }
  return {static_cast<proto::Reducer>(std::min(reducer, proto::reducers.size() - 1)),
          std::move(value),
          std::move(weight),
          std::move(where),
          replicas.is_none() ? std::nullopt : std::optional(integer_of(replicas, "replicas")),
          static_cast<bool>(nb::bool_(elementwise)),
          std::move(option)};
}

void bind_metrics(nb::module_& module) {
  const auto any = nb::arg().none();
  nb::class_<Metric>(module, "Metric",
                     "A value and how to reduce it, as `mean` and the others return.",
                     nb::is_final())
      .def("__repr__", [](const Metric& self) {
        return nb::str("gatherd.{}({!r})").format(to_str(name_of(self.reducer)), self.value);
      });
  module.def("reducer_number", [](const std::string& name) {
    return static_cast<int>(proto::reducer_named(name).value());
  });
  module.def("metric", make_metric, nb::arg(), any, any, any, any, any, any);
  nb::class_<client::Accumulation>(module, "Accumulation")
      .def(nb::init<>())
      .def("add", accumulate, any)
      .def("reset", [](client::Accumulation& self) {
        self.rereading = {};
        self.clear();
      });
  using Count = std::uint32_t;
  module.def("packed_share",
             [](std::uint64_t layout, Count shard, Count shards, Count summed, Count averaged) {
               const proto::Share share{layout, shard, shards, summed, averaged};
               return nb::bytes(&share, sizeof(share));
             });
  module.attr("unknown_shards") = proto::Share::unknown;
  module.attr("owner_mark") = to_str(core::owner_mark);
  module.def("forget_ddp_sizes", DdpTensors::forget_sizes);
}

void bind_devices(nb::module_& module) {
  module.def("shim_problem", shim_problem);
  module.def("require_no_capture", [](int device) {
    // It throws while any stream that is ordered with the legacy one captures.
    tensor::gpu::queue_for(device).is_capturing(nullptr);
  });
  module.def("device_holding", [](nb::handle address) {
    try {
      return tensor::gpu::device_holding(PyLong_AsVoidPtr(address.ptr()));
    } catch (const tensor::gpu::Unavailable&) {
      return 0;  // `shim_problem` says why, for any device.
    }
  });
}

}  // namespace
}  // namespace gatherd::python

NB_MODULE(_native, module) {
  using namespace gatherd::python;
  // Workers that daemon threads hold at exit are not leaks.
  nb::set_leak_warnings(false);
  translate_errors();
  module.attr("version") = GATHERD_VERSION;
  module.def("set_package_directory",
             [](const nb::bytes& path) { set_package_directory({path.c_str(), path.size()}); });
  module.def("warn", gatherd::os::warn);
  bind_metrics(module);
  bind_cache(module);
  bind_record(module);
  bind_devices(module);
  auto session = bind_session(module);
  bind_collectives(module, session);
}
