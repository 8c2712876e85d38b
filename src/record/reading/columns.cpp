#include "record/reading/columns.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/json.h"
#include "base/row_format.h"
#include "record/curves.h"

namespace gatherd::record {
namespace {

constexpr std::array<const char*, 8> field_names = {"metrics", "text",     "missing", "per_rank",
                                                    "min",     "min_rank", "max",     "max_rank"};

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

}  // namespace

Value object_of(std::string_view json, bool is_text) {
  return as_array_if_numbers(parse_json_line(json, !is_text));
}

std::uint32_t Columns::add(const Row& row, std::uint32_t series) {
  if (time_.size() == UINT32_MAX) throw Error("the run has too many rows to hold in memory");
  time_.push_back(row.time);
  attempt_.push_back(row.attempt);
  step_.push_back(row.step);
  series_.push_back(series);
  lap_.push_back(0);
  is_current_.push_back(0);
  const auto add_all = [&](FieldName field, const Dict& values) {
    if (values.empty()) return;
    Field& own = fields_[{series, field}];
    for (const auto& [key, value] : values) add_value(own, field, key.as<std::string>(), value);
  };
  add_all(metrics, row.metrics);
  add_all(text, row.text);
  if (!row.missing.empty())
    add_value(fields_[{series, missing}], missing, "",
              List(row.missing.begin(), row.missing.end()));
  // A group's list is by its members, and not by rank.
  if (!row.group) add_all(per_rank, row.per_rank);
  for (const auto& [key, extremes] : row.extremes) {
    if (!extremes.is<Dict>()) continue;
    for (const FieldName field : {min, min_rank, max, max_rank}) {
      if (const Value* value = extremes.as<Dict>().find(field_names.at(field)))
        add_value(fields_[{series, field}], field, key.as<std::string>(), *value);
    }
  }
  return static_cast<std::uint32_t>(time_.size() - 1);
}

void Columns::add_value(Field& field, FieldName name, std::string_view key, const Value& value) {
  Kind kind = object;
  std::int64_t bits = 0;
  if (const auto* number = value.get_if<double>()) {
    std::tie(kind, bits) = std::pair(real, std::bit_cast<std::int64_t>(*number));
  } else if (value.is<std::int64_t>()) {
    std::tie(kind, bits) = std::pair(integer, value.as<std::int64_t>());
  } else if (value.is<bool>()) {
    std::tie(kind, bits) = std::pair(flag, value.as<bool>() ? 1 : 0);
  } else if (value.is<None>()) {
    kind = real;
  }
  const std::uint32_t series = series_.back();
  const std::uint32_t number = field.keys.intern(key);
  if (number == field.columns.size()) field.columns.emplace_back();
  Column*& column = field.columns[number][kind];
  if (column == nullptr)
    column = &columns_.emplace_back(Column{series, name, field.keys.names()[number], kind});
  // A key that never has a value still has a column.
  if (value.is<None>()) return;
  if (!column->add_row(static_cast<std::uint32_t>(time_.size() - 1))) return;
  if (kind == object) {
    column->objects.emplace_back(to_json(value));
  } else {
    column->bits.push_back(bits);
  }
}

bool Columns::Column::add_row(std::uint32_t row) {
  if (count == 0) first_row = row;
  if (count > 0 && row == (rows.empty() ? first_row + count - 1 : rows.back())) return false;
  if (rows.empty() && row != first_row + count) {
    rows.resize(count);
    std::iota(rows.begin(), rows.end(), first_row);
  }
  if (!rows.empty()) rows.push_back(row);
  ++count;
  return true;
}

void Columns::place(std::uint32_t row, std::uint32_t lap, bool is_current,
                    std::span<const RowIndex::Entry> lines) {
  lap_[row] = lap;
  is_current_[row] = is_current ? 1 : 0;
  for (const RowIndex::Entry& line : lines)
    lines_.insert(lines_.end(), {row, static_cast<std::int64_t>(line.offset), line.size});
}

List Columns::names() const {
  List names;
  for (const Column& column : columns_) {
    names.emplace_back(Tuple{
        {column.series, field_names.at(column.field), column.key, static_cast<int>(column.kind)}});
  }
  return names;
}

Dict Columns::finish() && {
  List all_names = names();
  List objects;
  std::vector<std::int64_t> counts;
  std::vector<std::int64_t> first_rows;
  std::vector<std::uint32_t> scattered_rows;
  std::size_t numbers = 0;
  for (const Column& column : columns_) numbers += column.bits.size();
  proto::Writer bits((numbers * sizeof(std::int64_t)) + 1);
  for (; !columns_.empty(); columns_.pop_front()) {
    Column& column = columns_.front();
    counts.push_back(column.count);
    first_rows.push_back(column.rows.empty() ? std::int64_t{column.first_row} : -1);
    scattered_rows.insert(scattered_rows.end(), column.rows.begin(), column.rows.end());
    std::ranges::move(column.objects, std::back_inserter(objects));
    bits.raw({reinterpret_cast<const char*>(column.bits.data()),
              column.bits.size() * sizeof(std::int64_t)});
  }
  const Shape shape{static_cast<std::int64_t>(numbers)};
  Dict all{{"time", Array::of(time_)},
           {"attempt", Array::of(attempt_)},
           {"step", Array::of(step_)},
           {"series", Array::of(series_)},
           {"lap", Array::of(lap_)},
           {"is_current", Array::of(is_current_)},
           {"lines", Array::of(lines_)},
           {"counts", Array::of(counts)},
           {"first_rows", Array::of(first_rows)},
           {"bits", Array{DType::i64, shape, std::move(bits).finish()}},
           {"scattered_rows", Array::of(scattered_rows)}};
  all.append("columns", std::move(all_names));
  all.append("objects", std::move(objects));
  return all;
}

}  // namespace gatherd::record
