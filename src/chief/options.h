#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/chief/shared/effects.h"
#include "core/chief/shared/settings.h"
#include "transport/address.h"

namespace gatherd::chief {

struct Options {
  std::string dir{};
  std::optional<transport::Address> bind{};
  bool insecure = false;
  bool shared_memory = true;
  bool tensorboard = true;
  bool rows_to_stdout = false;
  std::optional<transport::Address> prometheus{};
  core::Severity log_level = core::Severity::info;
  core::ChiefSettings settings{};
  std::string on_finding{};
  std::string token{};
};

struct Setting {
  enum class Type : std::uint8_t { text, number, size, flag, list };

  /// As in a config file. The flag and the variable are named after it.
  std::string_view key;
  Type type;
  std::string_view placeholder;
  std::string_view help;
  std::string_view allowed;
  /// False if the value is not allowed.
  bool (*apply)(const Value& value, Options& options);

  [[nodiscard]] std::string flag() const;
  [[nodiscard]] std::string variable() const;
};

std::span<const Setting> all_settings();

/// What the command line says: text by key, and a list with commas between its items.
struct Flags {
  std::map<std::string, std::string> values{};
  std::string config{};
};

/// Flags override `GATHERD_*` variables, which override the config file. Throws
/// `InvalidArgument`, naming the key, where it was set and what is allowed.
Options load_options(const Flags& flags);

/// A warning for each `GATHERD_*` variable that looks like a misspelt setting.
std::vector<std::string> misspelt_variables();

}  // namespace gatherd::chief
