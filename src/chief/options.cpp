#include "chief/options.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <numeric>
#include <set>

#include "base/json.h"
#include "base/text.h"
#include "os/file.h"
#include "os/process.h"
#include "transport/secret.h"

namespace gatherd::chief {
namespace {

using Type = Setting::Type;

/// A number, for a size with a unit after it. Text that is neither stays text, and is refused.
Value number_from(std::string_view text, Type type) {
  constexpr std::array<std::string_view, 5> units = {"", "KiB", "MiB", "GiB", "TiB"};
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const std::string_view unit = trimmed(text.substr(static_cast<std::size_t>(end - text.data())));
  const auto power = std::ranges::find(units, unit) - units.begin();
  if (error != std::errc() || power > (type == Type::size ? 4 : 0)) return text;
  return number * static_cast<double>(std::int64_t{1} << (10 * power));
}

Value value_from(std::string_view text, Type type) {
  if (type == Type::text) return text;
  text = trimmed(text);
  if (type == Type::flag) {
    if (text == "1" || text == "true") return true;
    return text == "0" || text == "false" ? Value(false) : Value(text);
  }
  if (type != Type::list) return number_from(text, type);
  List items;
  for (const std::string_view item : split_list(text)) items.emplace_back(item);
  return items;
}

void apply(const Setting& setting, const Value& value, const std::string& where, Options& options) {
  const bool size_with_unit = setting.type == Type::size && value.is<std::string>();
  if (!setting.apply(size_with_unit ? number_from(value.as<std::string>(), Type::size) : value,
                     options)) {
    throw InvalidArgument(fmt::format("{} ({}) is {}, and must be {}", setting.key, where,
                                      clip(to_string(value), 200), setting.allowed));
  }
}

void apply_file(const std::string& path, Options& options) {
  const std::string where = fmt::format("in \"{}\"", printable(path));
  const auto text = os::read_file(path, limits::mib);
  if (!text) throw InvalidArgument(fmt::format("there is no config file \"{}\"", printable(path)));
  Value content;
  try {
    content = parse_json(*text, {.max_depth = 8, .allow_comments = true});
  } catch (const Malformed& error) {
    throw InvalidArgument(fmt::format("{}: {}", where, error.what()));
  }
  if (!content.is<Dict>()) throw InvalidArgument(where + ": the settings must be a JSON object");
  std::set<std::string_view> seen;
  for (const auto& [key, value] : content.as<Dict>()) {
    const auto setting = std::ranges::find(all_settings(), key.as<std::string>(), &Setting::key);
    if (setting == all_settings().end()) {
      std::string keys;
      for (const Setting& known : all_settings())
        keys += fmt::format("{}{}", keys.empty() ? "" : ", ", known.key);
      throw InvalidArgument(fmt::format("{} ({}) is not a setting; the settings are {}",
                                        to_string(key), where, keys));
    }
    if (!seen.insert(setting->key).second) {
      throw InvalidArgument(fmt::format("{} ({}) is set twice", setting->key, where));
    }
    apply(*setting, value, where, options);
  }
}

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({row[j] + 1, row[j - 1] + 1, replaced}));
    }
  }
  return row.back();
}

}  // namespace

Options load_options(const Flags& flags) {
  Options options;
  const std::string config =
      flags.config.empty() ? os::variable("GATHERD_CONFIG").value_or("") : flags.config;
  if (!config.empty()) apply_file(config, options);
  for (const Setting& setting : all_settings()) {
    if (const auto flag = flags.values.find(std::string(setting.key)); flag != flags.values.end()) {
      apply(setting, value_from(flag->second, setting.type), setting.flag(), options);
    } else if (const auto text = os::variable(setting.variable().c_str())) {
      apply(setting, value_from(*text, setting.type), setting.variable(), options);
    }
  }
  if (const auto token = os::variable("GATHERD_TOKEN"))
    options.token = transport::checked_token(*token);
  return options;
}

std::vector<std::string> misspelt_variables() {
  std::vector<std::string> warnings;
  for (const std::string& entry : os::environment()) {
    const std::string name = entry.substr(0, entry.find('='));
    if (!name.starts_with("GATHERD_")) continue;
    for (const Setting& setting : all_settings()) {
      const std::size_t distance = edit_distance(name, setting.variable());
      if (distance > 0 && distance <= std::max<std::size_t>(1, setting.key.size() / 4)) {
        warnings.push_back(fmt::format("{} is not a setting and has no effect; did you mean {}?",
                                       printable(name), setting.variable()));
      }
    }
  }
  return warnings;
}

}  // namespace gatherd::chief
