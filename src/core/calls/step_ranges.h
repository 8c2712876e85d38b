#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace gatherd::core {

/// For each phase, the lowest and the highest step of some calls.
class StepRanges {
 public:
  struct Range {
    std::int64_t first;
    std::int64_t last;
  };

  void add(std::string_view phase, Range range) {
    const auto known = ranges_.find(phase);
    if (known == ranges_.end()) {
      ranges_.emplace(phase, range);
    } else {
      known->second = {std::min(known->second.first, range.first),
                       std::max(known->second.last, range.last)};
    }
  }
  void add(const StepRanges& others) {
    for (const auto& [phase, range] : others.ranges_) add(phase, range);
  }

  [[nodiscard]] bool empty() const { return ranges_.empty(); }
  [[nodiscard]] auto begin() const { return ranges_.begin(); }
  [[nodiscard]] auto end() const { return ranges_.end(); }

 private:
  std::map<std::string, Range, std::less<>> ranges_;
};

}  // namespace gatherd::core
