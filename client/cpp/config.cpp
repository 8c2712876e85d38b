#include "client/cpp/config.h"

#include <algorithm>

#include "base/json.h"
#include "base/overloaded.h"
#include "base/text.h"
#include "core/name_index.h"
#include "proto/wire_limits.h"

namespace gatherd::client {
namespace {

std::string text_of_key(const Value& key) {
  return key.is<std::string>() ? clip(key.as<std::string>(), SIZE_MAX) : to_string(key);
}

Value fit_for_json(const Value& value, std::size_t depth) {
  const bool may_nest = depth < limits::config_depth;
  const auto sequence = [&](const List& items) -> Value {
    if (!may_nest) return to_string(value);
    List list;
    for (const Value& item : items) list.push_back(fit_for_json(item, depth + 1));
    return list;
  };
  return value.visit(Overloaded{
      sequence,
      [&](const Tuple& tuple) { return sequence(tuple.items); },
      [&](const Dict& dict) -> Value {
        if (!may_nest) return to_string(value);
        Dict plain;
        for (const auto& [key, item] : dict)
          plain.append(text_of_key(key), fit_for_json(item, depth + 1));
        return plain;
      },
      [&](const Bytes&) -> Value { return to_string(value); },
      [&](const Array&) -> Value { return to_string(value); },
      [&](const auto& /*a number, a text or nothing*/) { return value; },
  });
}

}  // namespace

std::vector<std::string> merge_config(Dict& config, const Dict& additions) {
  struct Entry {
    Value value;
    std::size_t bytes = 0;
  };
  core::NameIndex keys;
  std::vector<Entry> entries;
  for (const Dict* source : {static_cast<const Dict*>(&config), &additions}) {
    for (const auto& [key, value] : *source) {
      const std::string name = text_of_key(key);
      const std::size_t place = keys.intern(name);
      if (place == entries.size()) entries.emplace_back();
      entries[place].value = fit_for_json(value, 1);
      entries[place].bytes = to_json(Dict{{name, entries[place].value}}).size();
    }
  }
  std::vector<Entry*> smallest_first;
  smallest_first.reserve(entries.size());
  for (Entry& entry : entries) smallest_first.push_back(&entry);
  std::ranges::stable_sort(smallest_first, {}, &Entry::bytes);
  std::size_t total = 0;
  // From here on, an entry's bytes are those of all up to it.
  for (Entry* entry : smallest_first) entry->bytes = total += entry->bytes;

  config = {};
  std::vector<std::string> left_out;
  for (std::size_t place = 0; place < entries.size(); ++place) {
    if (entries[place].bytes <= limits::config_bytes) {
      config.append(keys.names()[place], std::move(entries[place].value));
    } else {
      left_out.emplace_back(keys.names()[place]);
    }
  }
  return left_out;
}

}  // namespace gatherd::client
