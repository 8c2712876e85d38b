#pragma once

#include <algorithm>
#include <cmath>
#include <tuple>

#include "core/reduce/finish.h"
#include "core/senders.h"

namespace gatherd::core {

/// The least and the greatest of the ranks' own results for one key, for each of its suffixes.
class Extremes {
 public:
  /// Ranks must come in rising order. Of equal ones the first counts, and a NaN only if all are.
  void add(Rank rank, const Results& own) {
    for (const auto& [suffix, value] : own) {
      if (!value.is<double>() && !value.is<std::int64_t>()) continue;
      const auto known = std::ranges::find(ranges_, suffix, &Range::suffix);
      if (known == ranges_.end()) {
        ranges_.push_back({suffix, value, rank, value, rank});
      } else if (std::isnan(known->min.number()) && !std::isnan(value.number())) {
        *known = {suffix, value, rank, value, rank};
      } else if (value.number() < known->min.number()) {
        std::tie(known->min, known->min_rank) = std::pair(value, rank);
      } else if (value.number() > known->max.number()) {
        std::tie(known->max, known->max_rank) = std::pair(value, rank);
      }
    }
  }

  void append_to(Dict& extremes, std::string_view stem) const {
    for (const Range& range : ranges_) {
      extremes.append(std::string(stem).append(range.suffix),
                      Dict{{"min", range.min},
                           {"min_rank", as_shown(range.min_rank)},
                           {"max", range.max},
                           {"max_rank", as_shown(range.max_rank)}});
    }
  }

 private:
  struct Range {
    std::string suffix;
    Value min;
    Rank min_rank;
    Value max;
    Rank max_rank;
  };

  std::vector<Range> ranges_;
};

}  // namespace gatherd::core
