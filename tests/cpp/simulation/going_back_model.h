#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

/// The rule for going back, on one page. It sees a job as its author does: one step after the
/// other, with no lag, no batches and no chief.
namespace gatherd::test {

/// Some ranks log one key at one step.
struct Visit {
  std::string key;
  std::int64_t step = 0;
  std::int64_t value = 0;
  /// Whether they are more than half of the ranks that log the key.
  bool by_most = true;
};

/// For each key, its laps. A lap has a value for each step.
using Laps = std::map<std::string, std::vector<std::map<std::int64_t, std::int64_t>>>;

class Model {
 public:
  void add_attempt(const std::vector<Visit>& visits, int config, bool completes) {
    ++attempt_;
    bool began_with_a_lap = false;
    for (auto visit = visits.begin(); visit != visits.end(); ++visit) {
      auto& own = laps[visit->key];
      if (own.empty()) own.emplace_back();
      if (!visit->by_most) {
        own.back().emplace(visit->step, visit->value);
        continue;
      }
      const Last last = std::exchange(last_[visit->key], {attempt_, config, completes, rewinds_});
      const bool opens = last.attempt != attempt_;
      const bool resumes = opens && !last.completed;
      const auto next = std::find_if(visit + 1, visits.end(), [&](const Visit& later) {
        return later.key == visit->key && later.by_most && (!opens || later.step != visit->step);
      });
      auto& curve = own.back();
      const std::int64_t end = curve.empty() ? -1 : curve.rbegin()->first;
      const bool goes_back = (resumes || curve.contains(visit->step)) && next != visits.end() &&
                             visit->step < next->step && next->step <= end;
      const bool into_middle = goes_back && visit->step > curve.begin()->first;
      const bool goes_along =
          end >= 0 && opens && began_with_a_lap && (config != last.config || visit->step <= end);
      const bool with_others = last.rewinds != rewinds_ && rewound_in_ == attempt_;
      if (goes_along ||
          (goes_back && !into_middle && !with_others && (!resumes || config != last.config))) {
        began_with_a_lap = began_with_a_lap || opens;
        own.emplace_back();
      } else if (goes_back) {
        curve.erase(curve.lower_bound(visit->step), curve.end());
        if (into_middle) note_rewind(visit->key);
      }
      own.back()[visit->step] = visit->value;
    }
  }

  Laps laps;

 private:
  /// How things stood when a key was last logged.
  struct Last {
    int attempt = 0;
    int config = 0;
    bool completed = true;
    int rewinds = 0;
  };

  void note_rewind(const std::string& key) {
    last_[key].rewinds = ++rewinds_;
    rewound_in_ = attempt_;
  }

  std::map<std::string, Last> last_;
  int attempt_ = 0;
  int rewinds_ = 0;
  int rewound_in_ = 0;
};

}  // namespace gatherd::test
