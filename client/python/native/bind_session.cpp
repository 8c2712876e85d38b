#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/secrets.h"
#include "base/text.h"
#include "client/cpp/last_words.h"
#include "client/cpp/process_exit.h"
#include "client/python/native/bindings.h"
#include "client/python/native/frames.h"
#include "client/python/native/metric_reader.h"
#include "client/python/native/objects.h"
#include "client/python/native/stacks.h"
#include "proto/control_codec.h"
#include "worker/vitals/flight_recorder.h"

namespace gatherd::python {
namespace {

using FrameworkRank = std::optional<std::pair<Rank, std::int32_t>>;

std::string from_bytes(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

proto::Goodbye goodbye_in(const nb::bytes& json) {
  proto::Goodbye goodbye;
  if (json.size() > 0) proto::from_json_text(from_bytes(json), goodbye);
  return goodbye;
}

std::optional<launch::Placement> framework_placement(const FrameworkRank& given) {
  if (!given) return std::nullopt;
  return launch::Placement{given->first, given->second, "torch.distributed"};
}

Dict own_program() {
  return ObjectReader().read(nb::module_::import_("gatherd._host").attr("program")()).as<Dict>();
}

SessionHandle connect(const nb::bytes& dir, const std::string& address, nb::handle rank,
                      nb::handle world_size, nb::handle timeout, nb::handle connect_timeout,
                      bool strict, const FrameworkRank& framework, const nb::bytes& program,
                      const std::string& meeting_point, bool in_background) {
  const ConnectOptions options{
      .dir = from_bytes(dir),
      .address = address,
      .rank = rank_of(rank, "rank"),
      .world_size = rank_of(world_size, "world_size"),
      .timeout = seconds_of(timeout, "timeout").value_or(ConnectOptions{}.timeout),
      .connect_timeout =
          seconds_of(connect_timeout, "connect_timeout").value_or(ConnectOptions{}.connect_timeout),
      .strict = strict};
  worker::LanguageHooks hooks{.framework = framework_placement(framework),
                              .installed_program = from_bytes(program),
                              .meeting_point = meeting_point,
                              .check_interrupt = check_signals,
                              .describe_stack = stack_describer(),
                              .glance = glancer(),
                              .is_at_a_prompt = PySys_GetObject("ps1") != nullptr,
                              .program = own_program(),
                              .connects_in_background = in_background};
  const Unlocked unlocked;
  return SessionHandle(client::Session::connect(options, std::move(hooks)));
}

SessionHandle connect_guest(const nb::bytes& dir, const std::string& address, nb::handle name,
                            nb::handle connect_timeout) {
  const ConnectOptions options{.dir = from_bytes(dir),
                               .address = address,
                               .connect_timeout = seconds_of(connect_timeout, "connect_timeout")
                                                      .value_or(ConnectOptions{}.connect_timeout)};
  worker::LanguageHooks hooks{.check_interrupt = check_signals,
                              .guest = std::string(text_of(name, "name"))};
  const Unlocked unlocked;
  return SessionHandle(client::Session::connect(options, std::move(hooks)));
}

std::optional<std::int64_t> await_admission(const SessionHandle& self, nb::handle timeout) {
  const auto limit = worker::checked_timeout(
      "connect_timeout",
      seconds_of(timeout, "connect_timeout").value_or(ConnectOptions{}.connect_timeout));
  const Unlocked unlocked;
  return self.session->runtime().await_admission(limit, true).last_auto_step;
}

void log(const SessionHandle& self, nb::handle metrics, nb::handle step_object, nb::handle phase,
         nb::handle commit, nb::handle frame) {
  client::Session& session = *self.session;
  const std::int64_t step = step_of(step_object);
  const LogOptions options{text_of(phase, "phase"), static_cast<bool>(nb::bool_(commit))};
  if (!session.begin_log(step, options)) return;
  const client::BorrowedCapture capture(limits::log_call_bytes);
  const auto rereading = [&]() -> client::Rereading& {
    if (self.rereading_by_phase.size() > limits::phases) self.rereading_by_phase.clear();
    client::Rereading& of_phase = self.rereading_by_phase[std::string(options.phase)];
    of_phase.begin(step);
    return of_phase;
  };
  MetricReader reader(*capture, {.skip_to = &session, .rereading = std::cref(rereading)});
  reader.read(metrics);
  const CallSite site = caller(frame);
  const Unlocked unlocked(session.strict() || capture->has_device_work());
  session.finish_log(*capture, step, options, site);
}

/// `device` is the index of a CUDA device, or -1 for the host.
client::Section begin_section(const SessionHandle& self, nb::handle name, int device,
                              std::uintptr_t stream) {
  const std::string_view text = text_of(name, "a timer's name");
  const CallSite site = caller();
  const Unlocked unlocked(device >= 0);
  return self.session->begin_section(
      text, {device < 0 ? cpu : cuda(device), std::bit_cast<void*>(stream)}, site);
}

void end_section(const SessionHandle& self, nb::handle name, client::Section& section) {
  const std::string_view text = text_of(name, "a timer's name");
  const Unlocked unlocked(section.on_device != nullptr);
  self.session->end_section(text, std::move(section));
}

void add_config(const SessionHandle& self, const nb::dict& config) {
  const nb::object left_out = nb::module_::import_("gatherd._config").attr("LeftOut");
  ObjectReader reader;
  Dict values;
  std::vector<std::string_view> too_large;
  for (const auto [key, value] : config) {
    if (value.is(left_out)) {
      too_large.push_back(text_of(key, "a config's key"));
    } else {
      values.append(reader.read(key), reader.read(value));
    }
  }
  const Unlocked unlocked;
  self.session->add_config(values, too_large);
}

client::Session::CollectiveEntry enter_collective(const SessionHandle& self, nb::handle name,
                                                  nb::handle group, nb::handle size) {
  if (!group.is_none() && !nb::isinstance<GroupHandle>(group))
    throw UnsupportedType("group must be one that the worker's group() has made");
  return self.session->enter_collective(
      text_of(name, "a collective's name"),
      group.is_none() ? nullptr : nb::cast<const GroupHandle&>(group).members,
      size.is_none() ? std::nullopt : std::optional(integer_of(size, "size")));
}

nb::object latest(const SessionHandle& self, nb::handle phase) {
  const auto row = self.session->latest(text_of(phase, "phase"));
  return row ? to_python(*row) : nb::none();
}

GroupHandle group(const SessionHandle& self, nb::handle ranks, nb::handle name) {
  Ranks members;
  for (const nb::handle rank : ranks)
    members.push_back(rank_of(rank, "a group's rank").value_or(-1));
  return {self.session->group(std::move(members), std::string(text_of(name, "a group's name")))};
}

GroupHandle local_group(const SessionHandle& self, nb::handle timeout) {
  const auto seconds = seconds_of(timeout, "timeout");
  const CallSite site = caller();
  const Unlocked unlocked;
  return {self.session->local_group(seconds, site)};
}

nb::tuple as_tuple(const launch::Placement& placement) {
  return nb::make_tuple(placement.rank, placement.world_size,
                        placement.source != launch::no_launcher);
}

}  // namespace

nb::class_<SessionHandle> bind_session(nb::module_& module) {
  nb::class_<GroupHandle>(module, "Group",
                          "A set of ranks and a name, with its own sequence of rounds.")
      .def_prop_ro(
          "ranks", [](const GroupHandle& self) { return self.members->ranks; }, "In rising order.")
      .def_prop_ro("name", [](const GroupHandle& self) { return self.members->spec.name; })
      .def("__repr__", [](const GroupHandle& self) {
        return nb::str("Group({!r}, name={!r})")
            .format(self.members->ranks, self.members->spec.name);
      });

  const nb::class_<client::Section> section(module, "Section");
  const nb::class_<client::Session::CollectiveEntry> entry(module, "CollectiveEntry");

  module.def(
      "placement",
      [](const FrameworkRank& framework) {
        return as_tuple(launch::find_placement({}, framework_placement(framework)));
      },
      nb::arg().none());
  module.def("close_all", [](const nb::bytes& error, bool is_final) {
    const proto::Goodbye goodbye = goodbye_in(error);
    const Unlocked unlocked;
    stop_describing_stacks();
    client::close_all(goodbye, is_final);
  });
  module.def("is_own_code", [](const nb::bytes& path) { return is_own_code(from_bytes(path)); });
  module.def("uncaught_error", [] {
    const std::string_view message = client::uncaught_error();
    return nb::bytes(message.data(), message.size());
  });
  module.def("note_backend_in_use", worker::note_backend_in_use);
  module.def("await_exit_status", [] {
    const Unlocked unlocked;
    stop_describing_stacks();
    client::await_exit_status();
  });

  const auto any = nb::arg().none();
  module.def("connect", connect, nb::arg(), nb::arg(), any, any, any, any, nb::arg(), any,
             nb::arg(), nb::arg(), nb::arg());
  module.def("connect_guest", connect_guest, nb::arg(), nb::arg(), any, any);
  return nb::class_<SessionHandle>(module, "Session")
      .def_prop_ro(
          "placement",
          [](const SessionHandle& self) { return as_tuple(self.session->runtime().placement()); })
      .def_prop_ro("dir",
                   [](const SessionHandle& self) {
                     const std::string& dir = self.session->runtime().dir();
                     return nb::bytes(dir.data(), dir.size());
                   })
      .def_prop_ro("usable",
                   [](const SessionHandle& self) {
                     return !self.session->runtime().closed() &&
                            !self.session->runtime().in_forked_child();
                   })
      .def("await_admission", await_admission, any)
      .def(
          "set_options",
          [](const SessionHandle& self, nb::handle timeout, bool strict) {
            const auto seconds = seconds_of(timeout, "timeout").value_or(ConnectOptions{}.timeout);
            const Unlocked unlocked;
            self.session->set_options(seconds, strict);
          },
          any, nb::arg())
      .def("log", log, any, any, any, any, any)
      .def("begin_section", begin_section, any, nb::arg(), nb::arg())
      .def("end_section", end_section)
      .def(
          "skip_timer",
          [](const SessionHandle& self, nb::handle name, const std::string& reason) {
            self.session->skip_timer(text_of(name, "a timer's name"), printable(redacted(reason)));
          },
          any, nb::arg())
      .def("enter_collective", enter_collective, any, any, any)
      .def("leave_collective",
           [](const SessionHandle& self, client::Session::CollectiveEntry entered,
              bool has_failed) { self.session->leave_collective(entered, has_failed); })
      .def("keep_until_exit",
           [](const SessionHandle& self) { client::keep_until_exit(self.session->runtime()); })
      .def("add_config", add_config)
      .def("latest", latest, any)
      .def("group", group, any, any)
      .def("local_group", local_group, any)
      .def("flush",
           [](const SessionHandle& self) {
             const Unlocked unlocked;
             return self.session->runtime().flush();
           })
      .def("close", [](const SessionHandle& self, const nb::bytes& error) {
        const proto::Goodbye goodbye = goodbye_in(error);
        const Unlocked unlocked;
        self.session->runtime().close(goodbye);
      });
}

}  // namespace gatherd::python
