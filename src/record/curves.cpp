#include "record/curves.h"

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

}  // namespace gatherd::record
