#include "core/chief/row.h"

#include <algorithm>
#include <cmath>

#include "core/reduce/element.h"

namespace gatherd::core {
namespace {

Value nested_lists(const Array& array, std::size_t axis, const char*& next) {
  if (axis == array.shape.size()) {
    const char* element = std::exchange(next, next + array.item_size());
    if (array.dtype == DType::boolean) return *element != 0;
    if (array.dtype == DType::i64) return load<std::int64_t>(element);
    return load<double>(element);
  }
  List items;
  for (std::int64_t i = 0; i < array.shape[axis]; ++i) {
    items.push_back(nested_lists(array, axis + 1, next));
  }
  return items;
}

Value without_arrays(const Value& value) {
  if (const auto* array = value.get_if<Array>()) {
    const char* next = array->data.data();
    return nested_lists(*array, 0, next);
  }
  const auto* list = value.get_if<List>();
  if (list == nullptr) return value;
  List items;
  for (const Value& item : *list) items.push_back(without_arrays(item));
  return items;
}

Dict values_without_arrays(Dict dict) {
  const auto is_number = [](const Dict::Item& item) {
    return !item.second.is<Array>() && !item.second.is<List>();
  };
  if (std::ranges::all_of(dict, is_number)) return dict;
  Dict plain;
  for (const auto& [key, value] : dict) plain.append(key, without_arrays(value));
  return plain;
}

List list_of(const Ranks& ranks) { return {ranks.begin(), ranks.end()}; }

}  // namespace

Row make_row(const RowHead& head, Combined combined) {
  auto row = std::make_shared<Dict>();
  const auto append_unless_empty = [&](const char* field, auto content) {
    if (!content.empty()) row->append(field, std::move(content));
  };
  row->reserve(8);
  row->append("time", std::round(head.time * 1e6) / 1e6);
  row->append("attempt", head.attempt);
  row->append("source", head.source);
  row->append("phase", head.phase);
  row->append("step", head.step);
  row->append("ranks", combined.ranks);
  row->append("metrics", values_without_arrays(std::move(combined.metrics)));

  Dict errors;
  for (const auto& [key, failure] : combined.errors) errors.append(key, failure.message);
  append_unless_empty("text", std::move(combined.text));
  append_unless_empty("differs", std::move(combined.differs));
  append_unless_empty("missing", list_of(head.missing));
  append_unless_empty("nonfinite", std::move(combined.nonfinite));
  append_unless_empty("errors", std::move(errors));
  append_unless_empty("contributors", std::move(combined.contributors));
  if (head.group != proto::GroupSpec{}) {
    Dict group{{"name", head.group.name}};
    if (!head.group.ranks.empty()) group.append("ranks", list_of(head.group.ranks));
    row->append("group", std::move(group));
  }
  if (head.late) row->append("late", true);
  append_unless_empty("per_rank", values_without_arrays(std::move(combined.per_rank)));
  return row;
}

}  // namespace gatherd::core
