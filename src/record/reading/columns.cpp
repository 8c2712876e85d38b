#include "record/reading/columns.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "core/name_index.h"
#include "record/curves.h"
#include "record/reading/joined_rows.h"
#include "record/reading/line_reader.h"

namespace gatherd::record {
namespace {

/// False unless the lists are of that shape, with numbers or `None` inside.
bool flatten(const Value& value, const Shape& shape, std::size_t axis,
             std::vector<const Value*>& elements) {
  if (axis == shape.size()) {
    elements.push_back(&value);
    return value.is<None>() || scalar_of(value);
  }
  const auto* list = value.get_if<List>();
  return list != nullptr && std::ssize(*list) == shape[axis] &&
         std::ranges::all_of(
             *list, [&](const Value& item) { return flatten(item, shape, axis + 1, elements); });
}

Value as_array_if_numbers(const Value& value) {
  constexpr std::size_t most_axes = 16;
  Shape shape;
  for (const auto* list = value.get_if<List>(); list != nullptr && shape.size() < most_axes;
       list = list->empty() ? nullptr : list->front().get_if<List>())
    shape.push_back(std::ssize(*list));
  std::vector<const Value*> elements;
  if (shape.empty() || !flatten(value, shape, 0, elements)) return value;
  const auto array_of = [&]<class T>(T (*convert)(const Value*)) {
    std::vector<T> numbers(elements.size());
    std::ranges::transform(elements, numbers.begin(), convert);
    Array array = Array::of(numbers);
    array.shape = shape;
    return array;
  };
  if (!elements.empty() && std::ranges::all_of(elements, &Value::is<bool>)) {
    Array array =
        array_of(+[](const Value* one) -> std::uint8_t { return one->as<bool>() ? 1 : 0; });
    array.dtype = DType::boolean;
    return array;
  }
  if (std::ranges::all_of(elements, &Value::is<std::int64_t>))
    return array_of(+[](const Value* one) { return one->as<std::int64_t>(); });
  return array_of(+[](const Value* one) { return scalar_of(*one).value_or(std::nan("")); });
}

struct Column {
  enum Kind : std::uint8_t { real, integer, flag, object };

  void add(std::uint32_t row, const Value& value) {
    const auto put = [&](Kind kind, std::int64_t word) {
      rows.push_back(row);
      kinds.push_back(kind);
      bits.push_back(word);
    };
    if (const auto* number = value.get_if<double>())
      return put(real, std::bit_cast<std::int64_t>(*number));
    if (value.is<std::int64_t>()) return put(integer, value.as<std::int64_t>());
    if (value.is<bool>()) return put(flag, value.as<bool>() ? 1 : 0);
    if (value.is<None>()) return;
    put(object, std::ssize(objects));
    objects.push_back(as_array_if_numbers(value));
  }

  std::vector<std::uint32_t> rows;
  std::vector<std::uint8_t> kinds;
  std::vector<std::int64_t> bits;
  List objects;
};

/// The columns of one field of the rows.
struct Field {
  void add(std::uint32_t row, std::string_view key, const Value& value) {
    const std::uint32_t number = keys.intern(key);
    if (number == columns.size()) columns.emplace_back();
    columns[number].add(row, value);
  }

  core::NameIndex keys;
  std::vector<Column> columns;
};

class ColumnStore {
 public:
  explicit ColumnStore(bool with_ranks) : with_ranks_(with_ranks) {}

  /// Returns the row's number.
  std::uint32_t add(const Row& row) {
    if (time_.size() == UINT32_MAX) throw Error("the run has too many rows to hold in memory");
    const auto number = static_cast<std::uint32_t>(time_.size());
    time_.push_back(row.time);
    attempt_.push_back(row.attempt);
    step_.push_back(row.step);
    lap_.push_back(row.lap.value_or(0));
    const auto [series, is_new] = series_numbers_.try_emplace(
        {row.phase, group_label(row)}, static_cast<std::uint32_t>(series_names_.size()));
    if (is_new)
      series_names_.emplace_back(Tuple{{row.phase, group_label(row), series_prefix(row)}});
    series_.push_back(series->second);
    add_field(number, "metrics", row.metrics);
    add_field(number, "text", row.text);
    if (!row.missing.empty())
      fields_["missing"].add(number, "", List(row.missing.begin(), row.missing.end()));
    if (with_ranks_) add_what_names_ranks(number, row);
    return number;
  }

  void set_lap(std::size_t row, std::int64_t lap) { lap_[row] = lap; }

  Dict finish() && {
    List columns;
    for (auto& [name, field] : fields_) {
      for (std::size_t key = 0; key < field.columns.size(); ++key) {
        Column column = std::move(field.columns[key]);
        List parts = {name, field.keys.names()[key], Array::of(column.rows),
                      Array::of(column.kinds), Array::of(column.bits)};
        parts.emplace_back(std::move(column.objects));
        columns.emplace_back(Tuple{std::move(parts)});
      }
    }
    Dict all{{"time", Array::of(time_)}, {"attempt", Array::of(attempt_)},
             {"step", Array::of(step_)}, {"series", Array::of(series_)},
             {"lap", Array::of(lap_)},   {"series_names", series_names_}};
    all.append("columns", std::move(columns));
    return all;
  }

 private:
  void add_field(std::uint32_t row, const char* name, const Dict& values) {
    if (values.empty()) return;
    Field& field = fields_[name];
    for (const auto& [key, value] : values) field.add(row, key.as<std::string>(), value);
  }

  void add_what_names_ranks(std::uint32_t number, const Row& row) {
    // A group's list is by its members, and not by rank.
    if (!row.group) add_field(number, "per_rank", row.per_rank);
    for (const auto& [key, extremes] : row.extremes) {
      if (!extremes.is<Dict>()) continue;
      for (const char* name : {"min", "min_rank", "max", "max_rank"}) {
        if (const Value* value = extremes.as<Dict>().find(name))
          fields_[name].add(number, key.as<std::string>(), *value);
      }
    }
  }

  bool with_ranks_;
  std::vector<double> time_;
  std::vector<std::int64_t> attempt_;
  std::vector<std::int64_t> step_;
  std::vector<std::uint32_t> series_;
  std::vector<std::int64_t> lap_;
  std::map<std::pair<std::string, std::string>, std::uint32_t> series_numbers_;
  List series_names_;
  std::map<std::string_view, Field> fields_;
};

}  // namespace

Dict read_columns(const std::string& dir, bool with_ranks,
                  const std::function<void(double)>& progress) {
  constexpr std::size_t values_between_reports = 50'000;
  require_run(dir);
  const auto size = static_cast<double>(os::size_of(os::open_if_present(rows_path(dir))) + 1);
  ColumnStore store(with_ranks);
  std::vector<std::uint64_t> offsets;
  std::size_t unreported = 0;
  const auto keep = [&](const Row& row, double done) {
    unreported += 1 + row.metrics.size();
    if (unreported >= values_between_reports) {
      unreported = 0;
      progress(std::min(done, 1.0));
    }
    return store.add(row);
  };
  const auto row_at = [&](std::uint64_t offset) {
    return static_cast<std::uint32_t>(std::ranges::lower_bound(offsets, offset) - offsets.begin());
  };
  JoinedRows joined(dir,
                    {.inspect =
                         [&](const Row& row, std::uint64_t offset) {
                           offsets.push_back(offset);
                           keep(row, 0.9 * static_cast<double>(offset) / size);
                         },
                     .note_lap = [&](std::uint64_t offset,
                                     std::uint32_t lap) { store.set_lap(row_at(offset), lap); }});
  std::vector<std::uint32_t> current;
  while (const auto next = joined.next_unless_unchanged()) {
    if (const auto* row = std::get_if<Row>(&*next)) {
      const double share =
          static_cast<double>(current.size()) / static_cast<double>(offsets.size());
      current.push_back(keep(*row, 0.9 + (0.1 * share)));
    } else {
      current.push_back(row_at(std::get<RowIndex::Entry>(*next).offset));
    }
  }
  Dict all = std::move(store).finish();
  List rewinds;
  for (const GoingBack& news : joined.timeline().goings_back()) {
    if (news.kind == GoingBack::rewind)
      rewinds.emplace_back(Tuple{{joined.timeline().series(news.series).prefix, news.steps.first}});
  }
  all.append("rewinds", std::move(rewinds));
  all.append("has_laps", joined.timeline().has_laps());
  all.append("recorded", offsets.size());
  all.append("current", Array::of(current));
  return all;
}

}  // namespace gatherd::record
