#include "base/row_format.h"

#include "base/json.h"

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

}  // namespace

Dict Row::to_dict() const {
  Dict dict;
  for_each_field(*this,
                 [&](std::string_view name, const auto& value) { dict.append(name, value); });
  return dict;
}

bool narrow(Row& row, const KeyChoice& wanted) {
  if (!wanted) return true;
  bool has_key = false;
  for (const auto& [name, field] : keyed_fields) {
    Dict kept;
    for (const auto& [key, value] : row.*field) {
      if (wanted(key.as<std::string>())) kept.append(key, value);
    }
    has_key = has_key || !kept.empty();
    row.*field = std::move(kept);
  }
  return has_key;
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

}  // namespace gatherd
