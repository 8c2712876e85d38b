#pragma once

#include <string_view>
#include <vector>

#include "core/name_index.h"
#include "core/reduce/fold.h"

namespace gatherd::core {

/// One rank's values, folded key by key in the order of the calls.
class MetricTable {
 public:
  void add(std::string_view name, Partial&& partial) {
    const std::uint32_t number = names_.intern(name);
    if (number == values_.size()) values_.emplace_back();
    values_[number].add(std::move(partial));
  }

  /// A key of a distributed tensor comes several times in a row.
  template <class Visitor>
  void for_each(Visitor&& visitor) const {
    for (std::size_t i = 0; i < values_.size(); ++i) {
      values_[i].for_each([&](const Partial& partial) { visitor(names_.names()[i], partial); });
    }
  }

  [[nodiscard]] bool contains(std::string_view name) const { return names_.contains(name); }
  [[nodiscard]] std::size_t size() const { return values_.size(); }

 private:
  NameIndex names_;
  std::vector<RankValue> values_;
};

}  // namespace gatherd::core
