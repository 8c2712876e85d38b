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
    if (number == partials_.size()) partials_.emplace_back();
    fold(partials_[number], std::move(partial));
  }

  template <class Visitor>
  void for_each(Visitor&& visitor) const {
    for (std::size_t i = 0; i < partials_.size(); ++i) visitor(names_.names()[i], partials_[i]);
  }

  [[nodiscard]] bool contains(std::string_view name) const { return names_.contains(name); }
  [[nodiscard]] std::size_t size() const { return partials_.size(); }

 private:
  NameIndex names_;
  std::vector<Partial> partials_;
};

}  // namespace gatherd::core
