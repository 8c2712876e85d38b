#include <simdjson.h>

#include <algorithm>

#include "base/json.h"
#include "base/malformed.h"
#include "base/row_format.h"
#include "base/secrets.h"

namespace gatherd {
namespace {

namespace dom = simdjson::dom;

/// Valid until this thread parses again.
dom::element parsed(std::string_view text) {
  thread_local dom::parser parser;
  dom::element root;
  if (const auto error = parser.parse(text.data(), text.size()).get(root))
    throw Malformed(simdjson::error_message(error));
  return root;
}

Value value_of(dom::element element, bool holds_numbers, std::size_t depth);

Dict dict_of(dom::object object, bool holds_numbers, std::size_t depth) {
  Dict dict;
  dict.reserve(object.size());
  for (const auto [key, member] : object) {
    if (member.type() == dom::element_type::DOUBLE) {
      dict.emplace(key, member.get_double().value_unsafe());
    } else {
      dict.emplace(key, value_of(member, holds_numbers, depth + 1));
    }
  }
  return dict;
}

Value value_of(dom::element element, bool holds_numbers, std::size_t depth) {
  if (depth > JsonOptions().max_depth) throw Malformed("the JSON is nested too deep");
  switch (element.type()) {
    case dom::element_type::DOUBLE:
      return element.get_double().value_unsafe();
    case dom::element_type::INT64:
      return element.get_int64().value_unsafe();
    case dom::element_type::BOOL:
      return element.get_bool().value_unsafe();
    case dom::element_type::NULL_VALUE:
      return none;
    case dom::element_type::STRING: {
      Value text = element.get_string().value_unsafe();
      const auto number = holds_numbers ? nonfinite_named(text) : std::nullopt;
      return number ? Value(*number) : std::move(text);
    }
    case dom::element_type::ARRAY: {
      List items;
      const dom::array array = element.get_array().value_unsafe();
      for (const dom::element item : array)
        items.push_back(value_of(item, holds_numbers, depth + 1));
      return items;
    }
    case dom::element_type::OBJECT:
      return dict_of(element.get_object().value_unsafe(), holds_numbers, depth);
    default:
      throw Malformed("an integer does not fit in 64 bits");
  }
}

// Each of these is false, and changes nothing, if the value is not of the field's type.

template <class T>
bool read_field(const Value& value, T& field) {
  if (value.is<T>()) field = value.as<T>();
  return value.is<T>();
}

bool read_field(const Value& value, Ranks& field, Rank lowest = 0) {
  if (!value.is<List>()) return false;
  Ranks ranks;
  for (const Value& item : value.as<List>()) {
    const auto* rank = item.get_if<std::int64_t>();
    if (rank == nullptr || *rank < lowest || *rank >= INT32_MAX) return false;
    ranks.push_back(static_cast<Rank>(*rank));
  }
  field = std::move(ranks);
  return true;
}

bool read_field(const Value& value, std::optional<Row::Group>& field) {
  if (!value.is<Dict>()) return false;
  Row::Group& group = field.emplace();
  for (const auto& [name, member] : value.as<Dict>()) {
    if (name == "name") read_field(member, group.name);
    if (name == "ranks") read_field(member, group.ranks);
  }
  return true;
}

/// Of ranks or guests, so that such counts can be added up.
bool read_count(const Value& value, std::int64_t& field) {
  const auto* count = value.get_if<std::int64_t>();
  return count != nullptr && *count >= 0 && *count <= INT32_MAX && read_field(value, field);
}

bool read_named_field(std::string_view name, const Value& value, Row& row) {
  if (name == "time" || name == "attempt" || name == "step" || name == "phase") return true;
  if (name == "source") return read_field(value, row.source);
  if (name == "ranks") return read_count(value, row.ranks);
  if (name == "missing") return read_field(value, row.missing);
  if (name == "group") return read_field(value, row.group);
  if (name == "late") return read_field(value, row.late);
  if (name == "guests") return read_count(value, row.guests);
  if (name == "amends") return read_field(value, row.amends);
  if (name == "pass") return read_field(value, row.pass);
  if (name == "subpass") return read_field(value, row.subpass);
  if (name == "again") return read_field(value, row.again);
  if (name == "left") return read_field(value, row.left);
  if (name == "senders") return read_field(value, row.senders, -1);
  if (name == "lap" && value.is<std::int64_t>()) return read_field(value, row.lap.emplace());
  if (name == "dropped") return read_field(value, row.dropped, -1);
  return name == "metrics";
}

}  // namespace

Value parse_json_line(std::string_view line, bool holds_numbers) {
  return value_of(parsed(line), holds_numbers, 0);
}

std::optional<Row> parse_row(std::string_view line) try {
  dom::object members;
  if (parsed(line).get(members) != simdjson::SUCCESS) return std::nullopt;
  Row row;
  Dict rest;
  rest.reserve(8);
  bool has_metrics = false;
  for (const dom::key_value_pair member : members) {
    const auto* keyed = std::ranges::find(keyed_fields, member.key, &KeyedField::first);
    dom::object by_key;
    if (keyed == keyed_fields.end() || member.value.get(by_key) != simdjson::SUCCESS) {
      rest.emplace(member.key, value_of(member.value, false, 1));
      continue;
    }
    const auto field = keyed->second;
    const bool holds_numbers = field == &Row::metrics || field == &Row::per_rank ||
                               field == &Row::extremes || field == &Row::of_guests;
    row.*field = dict_of(by_key, holds_numbers, 1);
    has_metrics = has_metrics || field == &Row::metrics;
  }
  const Value others = std::move(rest);
  const JsonFields fields(others);
  if (!has_metrics || !fields.has("phase") || fields.number("time") < 0) return std::nullopt;
  row.time = fields.number("time");
  row.attempt = static_cast<std::uint32_t>(fields.integer("attempt", 0, INT32_MAX - 1));
  row.phase = fields.text("phase");
  row.step = fields.integer("step");
  for (const auto& [name, value] : others.as<Dict>()) {
    if (!read_named_field(name.as<std::string>(), value, row)) row.other.append(name, value);
  }
  // An older release has recorded them as they came.
  row.text = redacted_texts(row.text);
  row.errors = redacted_texts(row.errors);
  return row;
} catch (const Malformed&) {
  return std::nullopt;
}

}  // namespace gatherd
