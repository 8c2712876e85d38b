#include "proto/vitals.h"

namespace gatherd::proto {

Dict Memory::to_dict() const {
  return {{"resident", resident},
          {"used", used},
          {"limit", limit},
          {"of", of_cgroup ? "cgroup" : "host"}};
}

std::vector<RankRun> runs_of(const Ranks& ranks) {
  std::vector<RankRun> runs;
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    const Rank gap = i > 0 ? ranks[i] - ranks[i - 1] : 0;
    if (i > 0 && (runs.back().count == 1 || runs.back().stride == gap)) {
      runs.back().stride = gap;
      ++runs.back().count;
    } else {
      runs.push_back({.first = ranks[i]});
    }
  }
  return runs;
}

Ranks ranks_in(const std::vector<RankRun>& runs, std::int32_t world_size) {
  Ranks ranks;
  for (const RankRun& run : runs) {
    std::int64_t rank = run.first;
    for (Rank left = run.count; left > 0 && rank < world_size; --left, rank += run.stride)
      ranks.push_back(static_cast<Rank>(rank));
  }
  return ranks;
}

}  // namespace gatherd::proto
