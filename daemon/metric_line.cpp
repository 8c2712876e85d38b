#include "daemon/metric_line.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/json.h"
#include "base/text.h"
#include "client/cpp/access.h"
#include "proto/call.h"
#include "proto/reader.h"
#include "proto/wire_limits.h"
#include "record/curves.h"

namespace gatherd::cli {
namespace {

constexpr std::array<std::string_view, 3> nonfinite_words = {"NaN", "Infinity", "-Infinity"};

using proto::Reducer;

bool is_option_of(const proto::ReducerSpec& spec, std::string_view name) {
  const auto* found = std::ranges::find(proto::option_names, name);
  return found != proto::option_names.end() &&
         spec.options.has(static_cast<proto::Option>(found - proto::option_names.begin()));
}

/// Empty for an object that is a nested dict. Words such as "text" were plain keys before they were
/// reducers, so they name one only where the object can be nothing else.
std::optional<Reducer> reducer_in(const Dict& object) {
  for (const proto::ReducerSpec& spec : proto::reducers) {
    const Value* value = spec.internal ? nullptr : object.find(spec.name);
    if (value == nullptr) continue;
    const auto reducer = proto::reducer_named(spec.name);
    const auto belongs = [&](const Dict::Item& item) {
      return item.first == spec.name || is_option_of(spec, item.first.as<std::string>());
    };
    const bool fits =
        spec.fold == proto::Fold::text ? value->is<std::string>() : !value->is<Dict>();
    if (reducer <= Reducer::rate || (fits && std::ranges::all_of(object, belongs))) return reducer;
  }
  return std::nullopt;
}

[[noreturn]] void throw_too_many_keys() {
  throw InvalidData(fmt::format("a line may have at most {} keys", limits::keys));
}

/// Python writes these words bare, which is not JSON. On its way through the line, it refuses one
/// that would take too much memory to parse.
std::string with_nonfinite_quoted(std::string_view line) {
  // A key may have a reducer and its options.
  constexpr std::size_t most_names = 5 * limits::keys;
  std::size_t names = 0;
  std::string out;
  for (bool in_string = false; !line.empty();) {
    const auto* word =
        std::ranges::find_if(nonfinite_words, [&](auto w) { return line.starts_with(w); });
    std::size_t length = in_string && line[0] == '\\' ? 2 : 1;
    if (line[0] == '"') in_string = !in_string;
    if (!in_string && line[0] == ':' && ++names > most_names) throw_too_many_keys();
    if (!in_string && word != nonfinite_words.end()) {
      length = word->size();
      out.append("\"").append(*word).append("\"");
    } else {
      out += line.substr(0, length);
    }
    line.remove_prefix(std::min(length, line.size()));
  }
  return out;
}

double real_of(const Value& value) {
  if (const auto number = record::scalar_of(value)) return *number;
  if (const auto number = nonfinite_named(value)) return *number;
  throw InvalidData(fmt::format("{} is not a number", clip(to_string(value), 60)));
}

void collect_leaves(const Value& value, const Shape& shape, std::size_t axis,
                    std::vector<const Value*>& leaves) {
  if (axis == shape.size()) return leaves.push_back(&value);
  const auto* list = value.get_if<List>();
  if (list == nullptr || std::ssize(*list) != shape[axis])
    throw InvalidData("its lists differ in length");
  for (const Value& item : *list) collect_leaves(item, shape, axis + 1, leaves);
}

template <class T, class Convert>
Array array_from(const std::vector<const Value*>& leaves, Convert convert) {
  std::vector<T> elements(leaves.size());
  std::ranges::transform(leaves, elements.begin(), convert);
  return Array::of(elements);
}

Operand operand_of(const Value* value, MetricLine& line) {
  if (value == nullptr || value->is<None>()) return none;
  Shape shape;
  for (const auto* list = value->get_if<List>(); list != nullptr;
       list = list->empty() ? nullptr : list->front().get_if<List>()) {
    shape.push_back(std::ssize(*list));
  }
  std::vector<const Value*> leaves;
  collect_leaves(*value, shape, 0, leaves);
  Array& array = line.arrays.emplace_back();
  if (std::ranges::all_of(leaves, &Value::is<bool>)) {
    array = array_from<std::uint8_t>(leaves, [](const Value* leaf) { return leaf->as<bool>(); });
    array.dtype = DType::boolean;
  } else if (std::ranges::all_of(leaves, &Value::is<std::int64_t>)) {
    array = array_from<std::int64_t>(leaves,
                                     [](const Value* leaf) { return leaf->as<std::int64_t>(); });
  } else {
    array = array_from<double>(leaves, [](const Value* leaf) { return real_of(*leaf); });
  }
  array.shape = shape;
  return array;
}

/// Some languages write every number as a float.
std::int64_t whole_number(const Value& object, std::string_view key, std::int64_t min) {
  const Value* member = object.as<Dict>().find(key);
  const auto* real = member != nullptr ? member->get_if<double>() : nullptr;
  if (real != nullptr && *real == std::floor(*real) && *real >= static_cast<double>(min) &&
      *real < 0x1p53) {
    return static_cast<std::int64_t>(*real);
  }
  return JsonFields(object).integer(key, min);
}

std::vector<double> levels_in(const Value* q) {
  if (q == nullptr) return QuantilesOptions{}.q;
  std::vector<double> levels;
  for (const Value& level : q->is<List>() ? q->as<List>() : List{*q})
    levels.push_back(real_of(level));
  return levels;
}

Metric metric_of(const Value& object, Reducer reducer, MetricLine& line) {
  const proto::ReducerSpec& spec = spec_of(reducer);
  const auto& dict = object.as<Dict>();
  for (const auto& [key, unused] : dict) {
    const auto& name = key.as<std::string>();
    if (name != spec.name && !is_option_of(spec, name)) {
      throw InvalidData(fmt::format("\"{}\" has no option {}", spec.name, quote(name)));
    }
  }
  const JsonFields fields(object);
  if (spec.fold == proto::Fold::text) return text(fields.text(spec.name));
  return detail::Access::metric(
      {.reducer = static_cast<std::uint8_t>(reducer),
       .value = operand_of(dict.find(spec.name), line),
       .weight = operand_of(dict.find("weight"), line),
       .where = operand_of(dict.find("where"), line),
       .replicas = fields.has("replicas") ? std::optional(whole_number(object, "replicas", 1))
                                          : std::nullopt,
       .elementwise = fields.flag("elementwise"),
       .then = fields.text("then"),
       .q = levels_in(dict.find("q"))});
}

std::size_t keys_in(const Dict& metrics) {
  std::size_t keys = 0;
  for (const auto& [key, value] : metrics) {
    const auto* dict = value.get_if<Dict>();
    keys += dict == nullptr || reducer_in(*dict) ? 1 : keys_in(*dict);
  }
  return keys;
}

void add_metrics(const Dict& metrics, const std::string& prefix, MetricLine& line) {
  for (const auto& [key, value] : metrics) {
    const std::string name = prefix + key.as<std::string>();
    const auto* dict = value.get_if<Dict>();
    const auto reducer = dict != nullptr ? reducer_in(*dict) : std::nullopt;
    try {
      proto::validate_name("the name", name);
      if (dict == nullptr) {
        line.metrics.emplace_back(name, operand_of(&value, line));
      } else if (!reducer) {
        add_metrics(*dict, name + "/", line);
      } else {
        const NamedMetric metric(name, metric_of(value, *reducer, line));
        // A trial finds a bad weight or mask here, where the line's number is known.
        Accumulator().add(std::span(&metric, 1));
        line.metrics.push_back(metric);
      }
    } catch (const Error& error) {
      line.problems.push_back(fmt::format("skipped key {}: {}", quote(name), error.what()));
    }
  }
}

void read_object(const Value& object, MetricLine& line) {
  const JsonFields fields(object);
  if (!fields.has("metrics")) throw InvalidData("there is no \"metrics\" object");
  const std::int64_t step = whole_number(object, "step", 0);
  if (fields.has("phase")) line.phase = fields.text("phase");
  proto::validate_name("\"phase\"", line.phase);
  line.commit = fields.flag("commit");
  if (keys_in(fields.dict("metrics")) > limits::keys) throw_too_many_keys();
  add_metrics(fields.dict("metrics"), "", line);
  line.step = step;
  for (const auto& [key, unused] : object.as<Dict>()) {
    if (key != "step" && key != "phase" && key != "commit" && key != "metrics") {
      line.problems.push_back(
          fmt::format("ignored {}; a line has step, metrics, phase and commit", to_string(key)));
    }
  }
}

}  // namespace

MetricLine parse_metric_line(std::string_view line) {
  MetricLine parsed;
  line = without_byte_order_mark(line);
  const std::size_t start = line.find_first_not_of(" \t");
  if (start == std::string_view::npos || (line[start] != '{' && line[start] != '[')) return parsed;
  bool meant_for_us = line.find("\"metrics\"") != std::string_view::npos;
  try {
    const Value object = parse_json(with_nonfinite_quoted(line));
    meant_for_us = true;
    read_object(object, parsed);
  } catch (const Error& error) {
    if (meant_for_us) parsed.problems.push_back(fmt::format("not logged: {}", error.what()));
  }
  return parsed;
}

}  // namespace gatherd::cli
