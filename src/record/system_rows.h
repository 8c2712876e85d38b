#pragma once

#include <algorithm>
#include <map>
#include <span>
#include <string>

#include "gatherd/value.h"

/// The rows of `system.jsonl`.
namespace gatherd::record {

/// Whether a member is a figure, and does not say when or where that was read.
inline bool is_figure(const Dict::Item& member) {
  const auto& [key, value] = member;
  return (value.is<double>() || value.is<std::int64_t>()) && key != "time" && key != "attempt" &&
         key != "rank";
}

/// Curves of one round's rows that do not grow in number with the job: the greatest of each figure
/// among the ranks and among the hosts, such as "system/ranks/cpu/max", and the least.
inline std::map<std::string, double> curves_of_system(std::span<const Dict> rows) {
  std::map<std::string, double> curves;
  for (const Dict& row : rows) {
    const Value* statistic = row.find("statistic");
    const bool is_of_ranks =
        row.find("rank") != nullptr || (statistic != nullptr && statistic->is<std::string>() &&
                                        statistic->as<std::string>().ends_with("ranks"));
    for (const Dict::Item& member : row) {
      if (!is_figure(member)) continue;
      const double figure = member.second.number();
      const std::string stem =
          (is_of_ranks ? "system/ranks/" : "system/hosts/") + member.first.as<std::string>();
      double& least = curves.try_emplace(stem + "/min", figure).first->second;
      least = std::min(least, figure);
      double& most = curves.try_emplace(stem + "/max", figure).first->second;
      most = std::max(most, figure);
    }
  }
  return curves;
}

}  // namespace gatherd::record
