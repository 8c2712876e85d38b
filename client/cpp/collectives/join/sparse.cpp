#include "client/cpp/collectives/join/sparse.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/storage.h"
#include "client/cpp/collectives/join/concat.h"
#include "core/reduce/array_fold.h"
#include "core/reduce/element.h"
#include "core/wording.h"
#include "proto/reader.h"
#include "proto/value_codec.h"

namespace gatherd::client {
namespace {

struct Entry {
  std::int64_t index;
  const char* row;
};

std::vector<Array> each(const std::vector<IndexedSlices>& members, Array IndexedSlices::* field) {
  std::vector<Array> arrays(members.size());
  std::ranges::transform(members, arrays.begin(), field);
  return arrays;
}

bool is_empty(const IndexedSlices& slices) {
  return slices.indices.data.empty() && slices.values.data.empty();
}

/// Appends the member's rows, or returns what is wrong with them.
std::string collect(const IndexedSlices& slices, std::vector<Entry>& entries) {
  const auto& [indices, values, dense_shape] = slices;
  if (dense_shape.empty() || !dense_shape.element_count()) {
    return fmt::format("dense_shape is {}", to_string(dense_shape));
  }
  if (is_empty(slices)) return {};
  if (indices.shape.size() != 1 || indices.dtype < DType::i8 || indices.dtype > DType::u64) {
    return fmt::format("the indices are {}, not a row of integers", to_string(indices));
  }
  Shape expected = dense_shape;
  expected[0] = indices.shape[0];
  if (values.shape != expected || values.dtype == DType::opaque) {
    return fmt::format("the values are {}, not numbers of the shape {}", to_string(values),
                       to_string(expected));
  }
  const auto count = static_cast<std::size_t>(indices.shape[0]);
  for (std::size_t i = 0; i < count; ++i) {
    const auto index = core::with_type(indices.dtype, [&]<class T>(T) {
      return static_cast<std::int64_t>(
          +core::widen(core::load<T>(indices.data.data() + (i * sizeof(T)))));
    });
    if (index < 0 || index >= dense_shape[0]) {
      return fmt::format("index {} is out of range for a length of {}", index, dense_shape[0]);
    }
    entries.push_back({index, values.data.data() + (i * (values.data.size() / count))});
  }
  return {};
}

std::vector<Entry> checked_entries(const std::vector<IndexedSlices>& members, const Ranks& ranks,
                                   const std::string& title) {
  core::Factions shapes;
  core::Factions types;
  core::Factions problems;
  std::vector<Entry> entries;
  for (std::size_t i = 0; i < members.size(); ++i) {
    shapes.add(ranks[i], to_string(members[i].dense_shape));
    if (!is_empty(members[i])) types.add(ranks[i], std::string(name_of(members[i].values.dtype)));
    if (std::string problem = collect(members[i], entries); !problem.empty()) {
      problems.add(ranks[i], std::move(problem));
    }
  }
  if (!shapes.agree())
    throw Mismatch(title + "dense_shape differs: " + shapes.text(), shapes.at_fault());
  if (!problems.all().empty()) throw InvalidData(title + problems.text(), problems.everyone());
  if (!types.agree())
    throw Mismatch(title + "the values differ: " + types.text(), types.at_fault());
  return entries;
}

/// They keep their type if all the members that have any agree on it.
Array indices_like(const std::vector<IndexedSlices>& members,
                   const std::vector<std::int64_t>& indices) {
  const std::vector<Array> given = each(members, &IndexedSlices::indices);
  Array result = model_among(given);
  const auto differs = [&](const Array& a) { return !a.data.empty() && a.dtype != result.dtype; };
  if (indices.empty() || std::ranges::any_of(given, differs)) result.dtype = DType::i64;
  Storage storage(indices.size() * size_of(result.dtype));
  char* out = storage.data();
  for (const std::int64_t& index : indices) {
    out = std::copy_n(reinterpret_cast<const char*>(&index), size_of(result.dtype), out);
  }
  return {result.dtype, {indices.size()}, std::move(storage).freeze(), result.kind};
}

IndexedSlices join(const std::vector<IndexedSlices>& members, const Ranks& ranks, bool mean,
                   bool coalesce, const std::string& title) {
  std::vector<Entry> entries = checked_entries(members, ranks, title);
  if (coalesce) std::ranges::stable_sort(entries, {}, &Entry::index);
  const std::vector<Array> given = each(members, &IndexedSlices::values);
  const Array& model = model_among(given);
  const DType input = model.dtype == DType::opaque ? DType::f64 : model.dtype;
  const proto::Reducer op = mean ? proto::Reducer::mean : proto::Reducer::sum;
  const DType dtype = core::folded_dtype(input, op);

  Shape shape = members.front().dense_shape;
  shape[0] = 1;
  const auto row_elements = static_cast<std::size_t>(shape.element_count().value_or(0));
  const std::size_t row_bytes = row_elements * size_of(dtype);
  Storage storage(entries.size() * row_bytes);
  std::vector<std::int64_t> indices;
  std::vector<const char*> rows;
  for (auto entry = entries.begin(); entry != entries.end();) {
    char* out = storage.data() + (indices.size() * row_bytes);
    indices.push_back(entry->index);
    rows.assign(1, entry++->row);
    while (coalesce && entry != entries.end() && entry->index == indices.back())
      rows.push_back(entry++->row);
    if (rows.size() == 1 && !mean && dtype == input) {
      std::copy_n(rows.front(), row_bytes, out);
    } else if (!core::fold_elements(rows, row_elements, input, op,
                                    static_cast<double>(ranks.size()), out)) {
      throw InvalidData(
          fmt::format("{}the sum at index {} overflows {}", title, indices.back(), name_of(dtype)),
          ranks);
    }
  }
  shape[0] = static_cast<std::int64_t>(indices.size());
  const Bytes all = std::move(storage).freeze();
  return {indices_like(members, indices),
          {dtype, shape, all.share(all.view().substr(0, indices.size() * row_bytes)), model.kind},
          members.front().dense_shape};
}

}  // namespace

Value to_value(const IndexedSlices& slices) {
  return Tuple{{slices.indices, slices.values,
                Tuple{List(slices.dense_shape.begin(), slices.dense_shape.end())}}};
}

IndexedSlices to_slices(const Value& value) {
  const List& fields = value.as<Tuple>().items;
  if (fields.size() != 3) throw Malformed("indexed slices have three fields");
  IndexedSlices slices{fields[0].as<Array>(), fields[1].as<Array>(), {}};
  for (const Value& extent : fields[2].as<Tuple>().items)
    slices.dense_shape.push_back(extent.as<std::int64_t>());
  return slices;
}

List join_sparse(const std::vector<Bytes>& parts, const Ranks& ranks, bool mean, bool coalesce) {
  List lists;
  core::Factions lengths;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    lists.push_back(proto::decode_value(parts[i], proto::Arrays::share));
    lengths.add(ranks[i], std::to_string(lists.back().as<List>().size()));
  }
  if (!lengths.agree()) {
    throw Mismatch("allreduce_sparse: the number of slices differs: " + lengths.text(),
                   lengths.at_fault());
  }
  List results;
  const std::size_t count = lists.front().as<List>().size();
  for (std::size_t item = 0; item < count; ++item) {
    std::vector<IndexedSlices> members;
    for (const Value& list : lists) members.push_back(to_slices(list.as<List>()[item]));
    const std::string title =
        count > 1 ? fmt::format("allreduce_sparse: item {}: ", item) : "allreduce_sparse: ";
    results.push_back(to_value(join(members, ranks, mean, coalesce, title)));
  }
  return results;
}

}  // namespace gatherd::client
