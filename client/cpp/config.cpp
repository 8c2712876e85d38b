#include "client/cpp/config.h"

#include <algorithm>
#include <unordered_set>

#include "base/json.h"
#include "base/overloaded.h"
#include "base/secrets.h"
#include "base/text.h"
#include "core/name_index.h"
#include "proto/wire_limits.h"

namespace gatherd::client {
namespace {

std::string text_of_key(const Value& key) {
  return key.is<std::string>() ? clip(key.as<std::string>(), SIZE_MAX) : to_string(key);
}

void count_in(LeftOut& left_out, std::string_view key) {
  if (left_out.count++ == 0) left_out.first = redacted(key);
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

/// No more than its size as JSON, which it finds without a copy.
std::size_t least_bytes(const Value& value) {
  const auto sequence = [](const List& items) {
    std::size_t bytes = 0;
    for (const Value& item : items) bytes += 1 + least_bytes(item);
    return bytes;
  };
  return value.visit(Overloaded{
      sequence,
      [&](const Tuple& tuple) { return sequence(tuple.items); },
      [](const Dict& dict) {
        std::size_t bytes = 0;
        for (const auto& [key, item] : dict) bytes += 2 + least_bytes(key) + least_bytes(item);
        return bytes;
      },
      [](const std::string& text) { return text.size(); },
      [](const auto& /*anything else*/) -> std::size_t { return 1; },
  });
}

/// Each key with its last value, in the order in which the keys first came.
Dict latest_values(const Dict& config, const Dict& additions,
                   const std::vector<std::string_view>& too_large, LeftOut& left_out) {
  core::NameIndex keys;
  std::vector<const Value*> values;
  for (const Dict* source : {&config, &additions}) {
    for (const auto& [key, value] : *source) {
      const std::size_t index = keys.intern(text_of_key(key));
      values.resize(keys.size());
      values[index] = &value;
    }
  }
  std::unordered_set<std::string_view> wanted(keys.names().begin(), keys.names().end());
  for (const std::string_view key : too_large) {
    wanted.erase(key);
    count_in(left_out, key);
  }
  Dict latest;
  for (std::size_t index = 0; index < values.size(); ++index) {
    const std::string_view key = keys.names()[index];
    if (!wanted.contains(key)) continue;
    if (least_bytes(*values[index]) <= limits::config_bytes) {
      latest.append(key, *values[index]);
    } else {
      count_in(left_out, key);
    }
  }
  return latest;
}

}  // namespace

LeftOut merge_config(Dict& config, const Dict& additions,
                     const std::vector<std::string_view>& too_large) {
  struct Entry {
    Value key;
    Value value;
    std::size_t bytes = 0;
  };
  LeftOut left_out;
  std::vector<Entry> entries;
  // The earlier keys too, in which a credential that only now has a name may be found.
  for (const auto& [key, value] :
       redacted_config(latest_values(config, additions, too_large, left_out))) {
    Entry& entry = entries.emplace_back(Entry{key, fit_for_json(value, 1)});
    entry.bytes =
        to_json(key).size() + to_json(entry.value).size() + std::string_view("{:}").size();
  }
  std::vector<Entry*> smallest_first;
  smallest_first.reserve(entries.size());
  for (Entry& entry : entries) smallest_first.push_back(&entry);
  std::ranges::stable_sort(smallest_first, {}, &Entry::bytes);
  std::size_t total = 0;
  // From here on, an entry's bytes are those of all up to it.
  for (Entry* entry : smallest_first) entry->bytes = total += entry->bytes;

  config = {};
  for (Entry& entry : entries) {
    if (entry.bytes <= limits::config_bytes) {
      config.append(std::move(entry.key), std::move(entry.value));
    } else {
      count_in(left_out, entry.key.as<std::string>());
    }
  }
  return left_out;
}

}  // namespace gatherd::client
