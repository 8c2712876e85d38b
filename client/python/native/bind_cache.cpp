#include <nanobind/ndarray.h>

#include "client/python/native/bindings.h"
#include "client/python/native/objects.h"
#include "record/reading/cache_update.h"

namespace gatherd::python {
namespace {

using record::CacheUpdate;

/// Each of its rows is a `CachedLine`.
using CachedLines = nb::ndarray<const std::int64_t, nb::shape<-1, 5>, nb::c_contig>;

/// Returns a byte for each line, which tells whether it was taken.
nb::bytes take_back(CacheUpdate& update, const CachedLines& lines, bool only_if_touched) {
  std::string taken(lines.shape(0), 0);
  {
    const Unlocked unlocked;
    for (std::size_t i = 0; i < taken.size(); ++i) {
      const CacheUpdate::CachedLine line{lines(i, 0), lines(i, 1), lines(i, 2), lines(i, 3),
                                         lines(i, 4)};
      if (only_if_touched && !update.touches(line.series, line.lap, {line.step, line.step}))
        continue;
      update.take_back(line);
      taken[i] = 1;
    }
  }
  return nb::bytes(taken.data(), taken.size());
}

nb::object next_part(CacheUpdate& update) {
  Value part;
  {
    const Unlocked unlocked;
    if (auto columns = update.next_part()) part = std::move(*columns);
  }
  return to_python(part);
}

}  // namespace

void bind_cache(nb::module_& module) {
  module.def("object_of", [](const nb::bytes& json, bool is_text) {
    return to_python(record::object_of({json.c_str(), json.size()}, is_text));
  });
  nb::class_<CacheUpdate>(module, "CacheUpdate")
      .def("__init__",
           [](CacheUpdate* self, const nb::bytes& dir, const nb::bytes& state, std::uint64_t end,
              std::uint64_t most_bytes) {
             const std::string path = path_of(dir);
             const std::string_view saved(state.c_str(), state.size());
             const Unlocked unlocked;
             new (self) CacheUpdate(path, saved, end, most_bytes);
           })
      .def("touches",
           [](const CacheUpdate& self, std::int64_t series, std::int64_t lap, std::int64_t first,
              std::int64_t last) { return self.touches(series, lap, {first, last}); })
      .def("take_back", take_back)
      .def("new_columns", [](const CacheUpdate& self) { return to_python(self.new_columns()); })
      .def("next_part", next_part)
      .def("as_written", [](CacheUpdate& self) { return to_python(self.as_written()); })
      .def("facts", [](CacheUpdate& self) { return to_python(self.facts()); })
      .def("state", [](CacheUpdate& self) { return to_python(self.state()); });
}

}  // namespace gatherd::python
