#pragma once

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "gatherd/row.h"

namespace gatherd::cli {

/// Knows the headline keys by their `extremes`, so a viewer needs none of the chief's settings.
class Headlines {
 public:
  void learn_from(const Row& row) {
    constexpr std::size_t most_keys = 100'000;
    for (const auto& [key, extremes] : row.extremes) {
      if (keys_.size() < most_keys) keys_.insert(key.as<std::string>());
    }
  }

  [[nodiscard]] bool has(const std::string& key) const { return keys_.contains(key); }

  /// The row's metrics, the headline keys first.
  [[nodiscard]] std::vector<const Dict::Item*> in_order(const Row& row) const {
    std::vector<const Dict::Item*> items;
    for (const Dict::Item& item : row.metrics) items.push_back(&item);
    std::ranges::stable_partition(
        items, [&](const Dict::Item* item) { return has(item->first.as<std::string>()); });
    return items;
  }

 private:
  std::set<std::string> keys_;
};

}  // namespace gatherd::cli
