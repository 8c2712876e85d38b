#include "base/row_format.h"

#include <algorithm>

#include "base/json.h"
#include "base/malformed.h"
#include "base/secrets.h"

namespace gatherd {
namespace {

List list_of(const Ranks& ranks) { return {ranks.begin(), ranks.end()}; }

/// Visits the fields that the line has, in its order, each as a `Value` or a `Dict`.
template <class Visitor>
void for_each_field(const Row& row, Visitor visit) {
  const auto unless_empty = [&](std::string_view name, const Dict& dict) {
    if (!dict.empty()) visit(name, dict);
  };
  visit("time", Value(row.time));
  visit("attempt", Value(row.attempt));
  if (!row.source.empty()) visit("source", Value(row.source));
  visit("phase", Value(row.phase));
  if (row.lap) visit("lap", Value(*row.lap));
  visit("step", Value(row.step));
  if (row.other.find("ranks") == nullptr) visit("ranks", Value(row.ranks));
  if (row.guests != 0) visit("guests", Value(row.guests));
  visit("metrics", row.metrics);
  unless_empty("text", row.text);
  unless_empty("differs", row.differs);
  if (!row.missing.empty()) visit("missing", Value(list_of(row.missing)));
  if (!row.dropped.empty()) visit("dropped", Value(list_of(row.dropped)));
  unless_empty("nonfinite", row.nonfinite);
  unless_empty("errors", row.errors);
  unless_empty("contributors", row.contributors);
  if (row.group) {
    Dict group{{"name", row.group->name}};
    if (!row.group->ranks.empty()) group.append("ranks", list_of(row.group->ranks));
    visit("group", group);
  }
  if (row.late) visit("late", Value(true));
  if (!row.senders.empty()) visit("senders", Value(list_of(row.senders)));
  if (row.amends) visit("amends", Value(true));
  if (row.pass != 0) visit("pass", Value(row.pass));
  if (row.subpass != 0) visit("subpass", Value(row.subpass));
  if (row.left >= 0) visit("left", Value(row.left));
  if (row.again) visit("again", Value(true));
  unless_empty("of_guests", row.of_guests);
  unless_empty("passes", row.passes);
  unless_empty("rewinds", row.rewinds);
  unless_empty("per_rank", row.per_rank);
  unless_empty("extremes", row.extremes);
  for (const Dict::Item& field : row.other) visit(field.first.as<std::string>(), field.second);
}

Dict with_nonfinite_numbers(const Dict& dict);

Value with_nonfinite_numbers(const Value& value) {
  if (const auto* dict = value.get_if<Dict>()) return with_nonfinite_numbers(*dict);
  if (const auto number = nonfinite_named(value)) return *number;
  if (!value.is<List>()) return value;
  List items;
  for (const Value& item : value.as<List>()) items.push_back(with_nonfinite_numbers(item));
  return items;
}

Dict with_nonfinite_numbers(const Dict& dict) {
  Dict numbers;
  numbers.reserve(dict.size());
  for (const auto& [key, value] : dict) numbers.append(key, with_nonfinite_numbers(value));
  return numbers;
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

bool read_named_field(std::string_view name, const Value& value, Row& row) {
  if (name == "time" || name == "attempt" || name == "step" || name == "phase") return true;
  if (name == "source") return read_field(value, row.source);
  if (name == "ranks") return read_field(value, row.ranks);
  if (name == "missing") return read_field(value, row.missing);
  if (name == "group") return read_field(value, row.group);
  if (name == "late") return read_field(value, row.late);
  if (name == "guests") return read_field(value, row.guests);
  if (name == "amends") return read_field(value, row.amends);
  if (name == "pass") return read_field(value, row.pass);
  if (name == "subpass") return read_field(value, row.subpass);
  if (name == "again") return read_field(value, row.again);
  if (name == "left") return read_field(value, row.left);
  if (name == "senders") return read_field(value, row.senders, -1);
  if (name == "lap" && value.is<std::int64_t>()) return read_field(value, row.lap.emplace());
  if (name == "dropped") return read_field(value, row.dropped, -1);
  for (const auto& [keyed_name, field] : keyed_fields) {
    if (name != keyed_name || !value.is<Dict>()) continue;
    const bool holds_numbers = field == &Row::metrics || field == &Row::per_rank ||
                               field == &Row::extremes || field == &Row::of_guests;
    row.*field = holds_numbers ? with_nonfinite_numbers(value.as<Dict>()) : value.as<Dict>();
    return true;
  }
  return name == "metrics";
}

}  // namespace

Dict Row::to_dict() const {
  Dict dict;
  for_each_field(*this,
                 [&](std::string_view name, const auto& value) { dict.append(name, value); });
  return dict;
}

void append_line(std::string& out, const Row& row) {
  char separator = '{';
  for_each_field(row, [&](std::string_view name, const auto& value) {
    out += std::exchange(separator, ',');
    append_json(out, Value(name));
    out += ':';
    append_json(out, value);
  });
  out += "}\n";
}

std::string line_of(const Row& row) {
  std::string line;
  append_line(line, row);
  return line;
}

std::optional<Row> parse_row(std::string_view line) try {
  const Value parsed = parse_json(line);
  const JsonFields fields(parsed);
  if (!fields.has("phase") || !fields.has("metrics") || !parsed.at("metrics").is<Dict>() ||
      fields.number("time") < 0) {
    return std::nullopt;
  }
  Row row{.time = fields.number("time"),
          .attempt = static_cast<std::uint32_t>(fields.integer("attempt", 0, INT32_MAX - 1)),
          .phase = fields.text("phase"),
          .step = fields.integer("step")};
  for (const auto& [name, value] : parsed.as<Dict>()) {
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
