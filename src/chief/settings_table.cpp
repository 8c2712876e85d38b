#include <algorithm>
#include <array>
#include <cmath>

#include "chief/options.h"

namespace gatherd::chief {
namespace {

using Type = Setting::Type;

std::optional<double> number_in(const Value& value, double min, double max) {
  if (!value.is<double>() && !value.is<std::int64_t>()) return std::nullopt;
  const double number = value.number();
  return number >= min && number <= max ? std::optional(number) : std::nullopt;
}

bool set_seconds(const Value& value, double min, core::Duration& setting) {
  constexpr double a_year = 365.0 * 24 * 3600;
  const auto seconds = number_in(value, min, a_year);
  if (seconds) setting = core::to_duration(core::Seconds(*seconds));
  return seconds.has_value();
}

bool set_size(const Value& value, std::uint64_t& setting) {
  const auto bytes = number_in(value, 1024, 0x1p40);
  if (!bytes || *bytes != std::floor(*bytes)) return false;
  setting = static_cast<std::uint64_t>(*bytes);
  return true;
}

bool set_dir(const Value& value, Options& options) {
  if (!value.is<std::string>()) return false;
  options.dir = value.as<std::string>();
  return !options.dir.empty() && options.dir.find('\0') == std::string::npos;
}

bool set_on_finding(const Value& value, Options& options) {
  if (!value.is<std::string>()) return false;
  options.on_finding = value.as<std::string>();
  return options.on_finding.find('\0') == std::string::npos;
}

template <class Count>
bool set_count(const Value& value, Count& setting) {
  const auto count = number_in(value, 1, limits::world_size);
  if (!count || *count != std::floor(*count)) return false;
  setting = static_cast<std::int32_t>(*count);
  return true;
}

bool set_world_size(const Value& value, Options& options) {
  return set_count(value, options.settings.world_size);
}

bool set_relays(const Value& value, Options& options) {
  const auto use =
      value.is<std::string>() ? core::relay_use_named(value.as<std::string>()) : std::nullopt;
  options.settings.relays = use.value_or(options.settings.relays);
  return use.has_value();
}

bool set_address(const Value& value, std::optional<transport::Address>& setting) {
  try {
    setting = transport::Address::parse(value.as<std::string>());
    return true;
  } catch (const InvalidArgument&) {
    return false;
  }
}

template <bool Options::* setting>
bool set_flag(const Value& value, Options& options) {
  if (value.is<bool>()) options.*setting = value.as<bool>();
  return value.is<bool>();
}

template <std::vector<std::string> core::ChiefSettings::* setting>
bool set_globs(const Value& value, Options& options) {
  const auto* globs = value.get_if<List>();
  if (globs == nullptr || globs->size() > 100 ||
      !std::ranges::all_of(*globs, &Value::is<std::string>)) {
    return false;
  }
  (options.settings.*setting).clear();
  for (const Value& glob : *globs) (options.settings.*setting).push_back(glob.as<std::string>());
  return true;
}

bool set_log_level(const Value& value, Options& options) {
  constexpr std::array<const char*, 3> names = {"info", "warning", "error"};
  for (std::size_t level = 0; level < names.size(); ++level) {
    if (value == names[level]) {
      options.log_level = static_cast<core::Severity>(level);
      return true;
    }
  }
  return false;
}

constexpr std::string_view any_size = "a size from 1 KiB to 1 TiB, in bytes or such as \"512MiB\"";

constexpr std::array<Setting, 21> settings = {{
    {"dir", Type::text, "DIR", "The run directory (default: a new one under gatherd-runs/)",
     "a path", set_dir},
    {"world_size", Type::number, "N", "Refuse jobs of any other size (default: admit any)",
     "an integer from 1 to 1048576", set_world_size},
    {"bind", Type::text, "ADDRESS", "Also listen here, for workers on other hosts",
     "tcp://HOST:PORT or ipc://PATH",
     [](const Value& value, Options& options) { return set_address(value, options.bind); }},
    {"insecure", Type::flag, "", "Use no token and no encryption on TCP", "true or false",
     set_flag<&Options::insecure>},
    {"shared_memory", Type::flag, "", "Use it for ranks on this host (default: true)",
     "true or false", set_flag<&Options::shared_memory>},
    {"relays", Type::text, "WHEN", "A relay on each host: auto (default), on, off",
     R"("auto", "on" or "off")", set_relays},
    {"relay_children", Type::number, "N", "How many relays have one parent (default: 128)",
     "an integer from 1 to 1048576",
     [](const Value& value, Options& options) {
       return set_count(value, options.settings.relay_children);
     }},
    {"patience", Type::number, "SECONDS", "How long a row waits for slow ranks (default: 60)",
     "a number of seconds, from 0 to 31536000",
     [](const Value& value, Options& options) {
       return set_seconds(value, 0, options.settings.patience);
     }},
    {"heartbeat_timeout", Type::number, "SECONDS",
     "Silence after which a peer is lost (default: 30)", "a number of seconds, from 1 to 31536000",
     [](const Value& value, Options& options) {
       return set_seconds(value, 1, options.settings.heartbeat_timeout);
     }},
    {"stall_after", Type::number, "SECONDS",
     "The shortest standstill that is a stall (default: 30)",
     "a number of seconds, from 1 to 31536000",
     [](const Value& value, Options& options) {
       return set_seconds(value, 1, options.settings.stall_after);
     }},
    {"stop_after", Type::number, "SECONDS",
     "End a job that has hung this much longer (default: 0, never)",
     "a number of seconds, from 0 to 31536000",
     [](const Value& value, Options& options) {
       return set_seconds(value, 0, options.settings.stop_after);
     }},
    {"system_every", Type::number, "SECONDS",
     "How often machines' figures are read (default: 10; 0 is off)",
     "a number of seconds, from 0 to 31536000",
     [](const Value& value, Options& options) {
       return set_seconds(value, 0, options.settings.system_every);
     }},
    {"max_round_bytes", Type::size, "SIZE", "Memory for collectives (default: 2GiB)", any_size,
     [](const Value& value, Options& options) {
       return set_size(value, options.settings.max_round_bytes);
     }},
    {"max_log_bytes", Type::size, "SIZE", "Memory for unwritten steps (default: 256MiB)", any_size,
     [](const Value& value, Options& options) {
       return set_size(value, options.settings.max_log_bytes);
     }},
    {"per_rank", Type::list, "GLOB,...", "Also record each rank's value of these keys",
     R"(a list of at most 100 globs, such as ["loss", "mem/*"])",
     set_globs<&core::ChiefSettings::per_rank>},
    {"headline", Type::list, "GLOB,...", "Keys shown first (default: *loss*,*grad_norm*)",
     R"(a list of at most 100 globs, such as ["*loss*", "reward"])",
     set_globs<&core::ChiefSettings::headline>},
    {"on_finding", Type::text, "COMMAND", "Run this for each finding, whose JSON is its input",
     "a shell command", set_on_finding},
    {"tensorboard", Type::flag, "", "Write event files (default: true)", "true or false",
     set_flag<&Options::tensorboard>},
    {"stdout", Type::flag, "", "Also print rows, as JSON Lines", "true or false",
     set_flag<&Options::rows_to_stdout>},
    {"prometheus", Type::text, "HOST:PORT", "Serve /metrics here, to anyone who asks", "HOST:PORT",
     [](const Value& value, Options& options) {
       return set_address(value, options.prometheus) &&
              options.prometheus.value_or(transport::Address{}).is_tcp;
     }},
    {"log_level", Type::text, "LEVEL", "What the terminal shows: info (default), warning, error",
     R"("info", "warning" or "error")", set_log_level},
}};

}  // namespace

std::span<const Setting> all_settings() { return settings; }

std::string Setting::flag() const {
  std::string name = "--" + std::string(key);
  std::ranges::replace(name, '_', '-');
  return name;
}

std::string Setting::variable() const {
  std::string name = "GATHERD_";
  for (const char c : key) name += static_cast<char>(std::toupper(c));
  return name;
}

}  // namespace gatherd::chief
