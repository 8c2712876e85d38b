#include "client/cpp/collectives/join/merge.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "base/overloaded.h"
#include "base/storage.h"
#include "base/text.h"
#include "client/cpp/collectives/join/column_summary.h"
#include "client/cpp/collectives/join/concat.h"
#include "client/cpp/collectives/join/row_ids.h"
#include "core/wording.h"
#include "proto/value_codec.h"

namespace gatherd::client {
namespace {

/// Consecutive rows of one member, in the order in which they go into the result.
struct Run {
  std::size_t member;
  std::size_t first;
  std::size_t count;
};

/// One key's value on each member, or null where it has none.
using Column = std::vector<const Value*>;

std::size_t rows_of(const Value* part) { return part != nullptr ? row_count(*part) : 0; }

std::vector<Run> all_rows(const Column& column) {
  std::vector<Run> runs;
  for (std::size_t member = 0; member < column.size(); ++member) {
    if (const std::size_t rows = rows_of(column[member])) runs.push_back({member, 0, rows});
  }
  return runs;
}

struct RowsById {
  /// Of rows with one id, that of the lowest rank.
  std::vector<Run> kept;
  std::vector<Run> dropped;
  /// For each that is dropped, the one that is kept instead.
  std::vector<Run> replacements;
};

RowsById rows_by_id(const Column& column) {
  std::vector<std::pair<RowId, Run>> rows;
  for (const Run& all : all_rows(column)) {
    std::size_t row = 0;
    for (RowId& id : row_ids_of(*column[all.member])) {
      rows.emplace_back(std::move(id), Run{all.member, row++, 1});
    }
  }
  std::ranges::stable_sort(rows, {}, &std::pair<RowId, Run>::first);
  RowsById by_id;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const bool is_repeat = i > 0 && rows[i].first == rows[i - 1].first;
    (is_repeat ? by_id.dropped : by_id.kept).push_back(rows[i].second);
    if (is_repeat) by_id.replacements.push_back(by_id.kept.back());
  }
  return by_id;
}

/// Arrays inside objects point into the reply, unaligned, and must not keep it alive.
Value detached(const Value& value) {
  const auto all = [](const List& items) {
    List copies;
    for (const Value& item : items) copies.push_back(detached(item));
    return copies;
  };
  return value.visit(Overloaded{
      [&](const List& list) -> Value { return all(list); },
      [&](const Tuple& tuple) -> Value { return Tuple{all(tuple.items)}; },
      [](const Dict& dict) -> Value {
        Dict copy;
        for (const auto& [key, item] : dict) copy.append(detached(key), detached(item));
        return copy;
      },
      [](const Bytes& bytes) -> Value { return copy_of(bytes.view()); },
      [](const Array& array) -> Value {
        Array copy = array;
        copy.data = copy_of(array.data.view());
        return copy;
      },
      [&](const auto& /*plain*/) { return value; },
  });
}

void require_within(const Run& run, const Column& column) {
  if (run.first + run.count > rows_of(column[run.member])) {
    throw Malformed("a member's data does not match its summary");
  }
}

Value join_arrays(const Column& column, const std::vector<Run>& runs) {
  std::vector<Array> arrays;
  for (const Value* part : column) {
    if (part != nullptr && part->is<Array>()) arrays.push_back(part->as<Array>());
  }
  Array result = model_among(arrays);
  const std::string type = joinable_type(result, 0);
  for (const Run& all : all_rows(column)) {
    if (joinable_type(column[all.member]->as<Array>(), 0) != type) {
      throw Malformed("a member's data does not match its summary");
    }
  }
  result.shape[0] = 0;
  for (const Run& run : runs) result.shape[0] += static_cast<std::int64_t>(run.count);
  Storage storage(static_cast<std::size_t>(result.shape.element_count().value_or(0)) *
                  result.item_size());
  char* out = storage.data();
  for (const Run& run : runs) {
    require_within(run, column);
    const auto& array = column[run.member]->as<Array>();
    const std::size_t row_bytes = array.data.size() / static_cast<std::size_t>(array.shape[0]);
    out = copy_padded(array, array.data.view().substr(run.first * row_bytes, run.count * row_bytes),
                      result.item_size(), out);
  }
  result.data = std::move(storage).freeze();
  return result;
}

Value join_column(const Column& column, const std::vector<Run>& runs) {
  // A member with no rows has no say in the type, unless nobody has rows.
  const Value* model = *std::ranges::max_element(column, {}, [](const Value* part) {
    return std::tuple(rows_of(part) > 0, part != nullptr && !part->is<List>(), part != nullptr);
  });
  if (model->is<Array>()) return join_arrays(column, runs);
  List items;
  for (const Run& run : runs) {
    require_within(run, column);
    const Value& part = *column[run.member];
    const List& source = model->is<List>() ? part.as<List>() : part.as<Tuple>().items;
    for (std::size_t i = 0; i < run.count; ++i) items.push_back(detached(source[run.first + i]));
  }
  return model->is<List>() ? Value(std::move(items)) : Value(Tuple{std::move(items)});
}

}  // namespace

Bytes encode_columns(const Dict& columns, const std::optional<std::string>& unique_by) {
  proto::Writer out;
  out.blob(proto::encode_value(summarize(columns, unique_by)).view());
  proto::write_dict(out, columns);
  return std::move(out).finish();
}

RoundResult merge_columns(const std::vector<Bytes>& parts, const Ranks& ranks,
                          const std::optional<std::string>& unique_by, bool gets_result) {
  List summaries;
  List bodies;
  for (const Bytes& part : parts) {
    proto::Reader in(part.view());
    summaries.push_back(proto::decode_value(part.share(in.blob())));
    if (gets_result)
      bodies.push_back(proto::decode_value(part.share(in.rest()), proto::Arrays::share));
  }
  check_summaries(summaries, ranks, unique_by);
  if (!gets_result) return {};

  std::unordered_map<std::string, std::size_t> positions;
  std::vector<std::pair<const Value*, Column>> columns;
  for (std::size_t member = 0; member < bodies.size(); ++member) {
    for (const auto& [key, part] : bodies[member].as<Dict>()) {
      const auto [position, is_new] =
          positions.emplace(proto::encode_value(key).view(), columns.size());
      if (is_new) columns.emplace_back(&key, Column(bodies.size()));
      columns[position->second].second[member] = &part;
    }
  }

  RoundResult result;
  std::optional<std::vector<Run>> chosen;
  for (const auto& [key, column] : columns) {
    if (!unique_by || *key != *unique_by) continue;
    RowsById rows = rows_by_id(column);
    if (const std::size_t dropped = rows.dropped.size(); dropped >= ranks.size()) {
      const std::string repeats =
          fmt::format("{} with a repeated {}, and a sampler's padding explains at most {}",
                      core::counted(dropped, "row"), quote(*unique_by), ranks.size() - 1);
      const auto loses_nothing = [&](const auto& other) {
        return proto::encode_value(join_column(other.second, rows.dropped)).view() ==
               proto::encode_value(join_column(other.second, rows.replacements)).view();
      };
      if (dropped >= rows.kept.size() || !std::ranges::all_of(columns, loses_nothing)) {
        throw InvalidData(
            fmt::format("merge would drop {}; give each sample an id that is unique in "
                        "the whole job, such as its index in the data set",
                        repeats),
            ranks);
      }
      result.warning = "merge dropped " + repeats;
    }
    chosen = std::move(rows.kept);
  }
  Dict merged;
  for (const auto& [key, column] : columns) {
    merged.append(detached(*key),
                  chosen ? join_column(column, *chosen) : join_column(column, all_rows(column)));
  }
  result.value = std::move(merged);
  return result;
}

}  // namespace gatherd::client
