#include "record/curves.h"

#include <set>

#include "core/wording.h"

namespace gatherd::record {

std::optional<double> scalar_of(const Value& metric) {
  if (const auto* real = metric.get_if<double>()) return *real;
  if (metric.is<std::int64_t>() || metric.is<bool>()) return metric.number();
  return std::nullopt;
}

std::string group_label(const Row& row) {
  if (!row.group) return {};
  const auto& [name, ranks] = *row.group;
  if (ranks.empty()) return name;
  return name + (name.empty() ? "" : " of ") + core::ranks_text(ranks);
}

std::string series_prefix(const Row& row) {
  const std::string group = group_label(row);
  return row.phase + (group.empty() ? "/" : "/" + group + "/");
}

std::vector<std::string> column_names(const std::vector<std::string_view>& keys, bool has_missing,
                                      bool has_laps, std::string (*spelled)(std::string_view key)) {
  const std::set<std::string_view> all_keys(keys.begin(), keys.end());
  std::set<std::string> used = {"", "time", "attempt", "phase", "step", "group"};
  if (has_missing) used.insert("missing");
  if (has_laps) used.insert("lap");
  std::vector<std::string> names;
  for (const std::string_view key : keys) {
    std::string& name = names.emplace_back(spelled(key));
    while ((name != key && all_keys.contains(name)) || !used.insert(name).second)
      name.insert(0, "metrics/");
  }
  return names;
}

}  // namespace gatherd::record
