#include "core/chief/shared/fill_row.h"

#include <algorithm>
#include <cmath>

#include "base/secrets.h"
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

}  // namespace

void fill_row(Row& row, Combined& combined) {
  row.time = std::round(row.time * 1e6) / 1e6;
  row.ranks = combined.ranks;
  row.guests = combined.guests;
  row.extremes = std::move(combined.extremes);
  row.metrics = values_without_arrays(std::move(combined.metrics));
  // The texts of a `reduce` come as they are, since they go back to the ranks too.
  row.text = redacted_texts(combined.text);
  row.differs = std::move(combined.differs);
  row.nonfinite = std::move(combined.nonfinite);
  for (const auto& [key, failure] : combined.errors)
    row.errors.append(key, redacted(failure.message));
  row.contributors = std::move(combined.contributors);
  row.per_rank = values_without_arrays(std::move(combined.per_rank));
}

}  // namespace gatherd::core
