#include <fnmatch.h>

#include "base/json.h"
#include "base/secrets.h"
#include "chief/run_status.h"
#include "client/python/native/bindings.h"
#include "client/python/native/objects.h"
#include "gatherd/run_reader.h"
#include "os/chief_lock.h"
#include "record/curves.h"
#include "record/incidents.h"
#include "record/reading/run_end.h"
#include "record/reading/time_account.h"
#include "record/reading/value_feed.h"
#include "record/run_file.h"
#include "record/system_rows.h"

namespace gatherd::python {
namespace {

nb::object next_of(record::ValueFeed& feed) {
  const auto item = feed.next();
  if (!item) return nb::none();
  const Row& row = item->row;
  const std::int64_t lap = row.lap.value_or(0);
  const std::string prefix =
      record::series_prefix(row) + (lap > 0 ? "lap-" + std::to_string(lap) + "/" : "");
  return to_python(
      Tuple{{row.time, row.step, prefix, row.metrics, row.text, item->displaces, item->revises}});
}

/// Of one round's rows, as a JSON list of objects.
nb::object system_curves(const nb::bytes& json) {
  const Value parsed = parse_json({json.c_str(), json.size()});
  std::vector<Dict> rows;
  for (const Value& row : parsed.as<List>()) rows.push_back(row.as<Dict>());
  Dict curves;
  for (const auto& [name, figure] : record::curves_of_system(rows)) curves.append(name, figure);
  return to_python(curves);
}

nb::object figure_names() {
  List names(proto::host_figure_names.begin(), proto::host_figure_names.end());
  names.insert(names.end(), proto::rank_figure_names.begin(), proto::rank_figure_names.end());
  return to_python(names);
}

nb::object status_of(const nb::bytes& dir) {
  Value status;
  {
    const std::string path = path_of(dir);
    const Unlocked unlocked;
    launch::Viewer viewer = launch::Viewer::of_directory(path);
    status = chief::status_of_directory(path, viewer);
  }
  return to_python(status);
}

nb::object saved_stacks(const nb::bytes& dir, core::AttemptNumber attempt) {
  List stacks;
  if (const auto answers = record::saved_stacks(path_of(dir), attempt)) {
    for (const auto& answer : *answers) stacks.emplace_back(answer.to_dict());
  }
  return to_python(stacks);
}

nb::object redone_work(const nb::bytes& dir) {
  List spans;
  {
    const std::string path = path_of(dir);
    const Unlocked unlocked;
    for (const record::RedoneWork& work : record::redone_work(path))
      spans.emplace_back(Tuple{{work.attempt, work.from, work.to, work.steps}});
  }
  return to_python(spans);
}

nb::object time_account(const nb::bytes& dir, const nb::list& spans) {
  std::vector<record::RedoneWork> redone;
  for (const nb::handle span : spans) {
    redone.push_back({nb::cast<std::uint32_t>(span[0]), nb::cast<double>(span[1]),
                      nb::cast<double>(span[2]), nb::cast<std::int64_t>(span[3])});
  }
  Value account;
  {
    const std::string path = path_of(dir);
    const Unlocked unlocked;
    account = record::time_account(path, redone);
  }
  return to_python(account);
}

nb::object column_names_of(const nb::list& keys, bool has_missing, bool has_laps) {
  std::vector<std::string_view> texts;
  for (const nb::handle key : keys) texts.push_back(text_of(key, "a key"));
  const auto names =
      record::column_names(texts, has_missing, has_laps, [](auto key) { return std::string(key); });
  return to_python(List(names.begin(), names.end()));
}

}  // namespace

void bind_record(nb::module_& module) {
  module.def("redacted", [](const nb::bytes& text) {
    const std::string safe = redacted({text.c_str(), text.size()});
    return nb::bytes(safe.data(), safe.size());
  });
  module.def("redacted_config", [](const nb::dict& config) {
    return to_python(redacted_config(ObjectReader().read(config).as<Dict>()));
  });

  module.def("run_at", [](const nb::bytes& dir) {
    const std::string run = record::run_at(path_of(dir));
    return nb::bytes(run.data(), run.size());
  });
  module.def("run_file", [](const nb::bytes& dir) {
    return to_str(
        record::RunFile::read_unless_damaged(path_of(dir)).value_or(record::RunFile()).text());
  });
  module.def("status_of", status_of);
  module.def("has_chief", [](const nb::bytes& dir) { return os::has_chief(path_of(dir)); });
  module.def("matches", [](const nb::bytes& glob, const nb::bytes& key) {
    return fnmatch(glob.c_str(), key.c_str(), 0) == 0;
  });
  module.def("saved_stacks", saved_stacks);
  module.def("redone_work", redone_work);
  module.def("time_account", time_account);
  module.def("column_names", column_names_of);

  module.def("system_curves", system_curves);
  module.def("figure_names", figure_names);

  nb::class_<RunReader>(module, "RunReader")
      .def("__init__", [](RunReader* self, const nb::bytes& dir,
                          bool follow) { new (self) RunReader(path_of(dir), {.follow = follow}); })
      .def("next",
           [](RunReader& self) {
             const auto row = self.next();
             return row ? to_python(row->to_dict()) : nb::none();
           })
      .def_prop_ro("finished", &RunReader::finished);

  using record::ValueFeed;
  nb::class_<ValueFeed>(module, "ValueFeed")
      .def("__init__",
           [](ValueFeed* self, const nb::bytes& dir, bool follow, std::int64_t joined_lines) {
             new (self) ValueFeed(path_of(dir), follow, static_cast<std::uint64_t>(joined_lines));
           })
      .def("next", next_of)
      .def_prop_ro("finished", &ValueFeed::finished)
      .def_prop_ro("joined_lines", &ValueFeed::joined_lines);
}

}  // namespace gatherd::python
