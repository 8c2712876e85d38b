#include "client/cpp/collectives/join/column_summary.h"

#include <fmt/format.h>

#include <map>

#include "base/text.h"
#include "client/cpp/collectives/join/concat.h"
#include "client/cpp/collectives/join/row_ids.h"
#include "core/wording.h"
#include "proto/reader.h"
#include "proto/value_codec.h"

namespace gatherd::client {
namespace {

/// A summary is a tuple of a dict, from each key to its type and its rows, and of what is wrong
/// with the ids.
struct Summary {
  const Dict& columns;
  const std::string& id_problem;

  explicit Summary(const Value& encoded)
      : columns(field(encoded, 0).as<Dict>()), id_problem(field(encoded, 1).as<std::string>()) {}

  static const Value& field(const Value& pair, std::size_t index) {
    const List& items = pair.as<Tuple>().items;
    if (items.size() != 2) throw Malformed("a summary is not a pair");
    return items[index];
  }
  static const std::string& type(const Value& column) { return field(column, 0).as<std::string>(); }
  static std::int64_t rows(const Value& column) { return field(column, 1).as<std::int64_t>(); }
};

std::string type_of(const Value& key, const Value& column) {
  if (column.is<List>() || column.is<Tuple>()) return std::string(column.type_name());
  const auto* array = column.get_if<Array>();
  if (array == nullptr || array->shape.empty()) {
    throw UnsupportedType(
        fmt::format("key {}: merge joins lists, tuples and arrays with an axis, not {}",
                    to_string(key), array != nullptr ? "a single number" : column.type_name()));
  }
  return (array->kind == ArrayKind::torch ? "tensor " : "array ") + joinable_type(*array, 0);
}

/// Returns the kind of the ids, if there are any. Throws `InvalidData`.
std::string check_ids(const Dict& columns, const std::string& unique_by) {
  const Value* ids = columns.find(unique_by);
  if (ids == nullptr) throw InvalidData("there is no such key");
  for (const auto& [key, column] : columns) {
    if (row_count(column) != row_count(*ids)) {
      throw InvalidData(fmt::format("it has {}, and key {} has {}",
                                    core::counted(row_count(*ids), "row"), to_string(key),
                                    row_count(column)));
    }
  }
  const auto all = row_ids_of(*ids);
  return all.empty() ? "" : fmt::format(" of {}", kind_of(all.front()));
}

}  // namespace

std::size_t row_count(const Value& column) {
  if (const auto* array = column.get_if<Array>()) return static_cast<std::size_t>(array->shape[0]);
  return column.is<List>() ? column.as<List>().size() : column.as<Tuple>().items.size();
}

Value summarize(const Dict& columns, const std::optional<std::string>& unique_by) {
  std::vector<std::string> types;
  for (const auto& [key, column] : columns) types.push_back(type_of(key, column));
  std::string id_kind;
  std::string id_problem;
  try {
    if (unique_by && !columns.empty()) id_kind = check_ids(columns, *unique_by);
  } catch (const InvalidData& error) {
    id_problem = error.what();
  }
  Dict described;
  for (const auto& [key, column] : columns) {
    std::string& type = types[described.size()];
    if (unique_by && key == *unique_by && !column.is<Array>()) type += id_kind;
    described.append(key, Tuple{{type, row_count(column)}});
  }
  return Tuple{{std::move(described), std::move(id_problem)}};
}

void check_summaries(const List& summaries, const Ranks& ranks,
                     const std::optional<std::string>& unique_by) {
  // By encoded key: the key, and each member's entry.
  std::map<std::string, std::pair<const Value*, std::vector<const Value*>>> keys;
  std::vector<bool> has_rows(ranks.size());
  core::Factions id_problems;
  for (std::size_t member = 0; member < ranks.size(); ++member) {
    const Summary summary(summaries[member]);
    if (!summary.id_problem.empty()) id_problems.add(ranks[member], printable(summary.id_problem));
    for (const auto& [key, column] : summary.columns) {
      auto& [name, entries] = keys[std::string(proto::encode_value(key).view())];
      name = &key;
      entries.resize(ranks.size());
      entries[member] = &column;
      if (Summary::rows(column) > 0) has_rows[member] = true;
    }
  }
  for (const auto& [encoded, key] : keys) {
    core::Factions types;
    Ranks lacking;
    for (std::size_t member = 0; member < ranks.size(); ++member) {
      const Value* column = key.second[member];
      if (column == nullptr && has_rows[member]) lacking.push_back(ranks[member]);
      if (column != nullptr && Summary::rows(*column) > 0) {
        types.add(ranks[member], printable(Summary::type(*column)));
      }
    }
    const std::string title = "merge: key " + to_string(*key.first);
    if (!lacking.empty()) {
      throw Mismatch(fmt::format("{} is missing on {}{}", title, core::ranks_text(lacking),
                                 types.all().empty() ? "" : "; it is " + types.text()),
                     lacking);
    }
    // Unusable ids have no kind, which would show here as a difference of types.
    if (!types.agree() && id_problems.all().empty()) {
      throw Mismatch(title + " differs: " + types.text(), types.at_fault());
    }
  }
  if (!id_problems.all().empty()) {
    throw InvalidData(fmt::format("merge: unique_by={} cannot be used: {}",
                                  quote(unique_by.value_or("")), id_problems.text()),
                      id_problems.everyone());
  }
}

}  // namespace gatherd::client
