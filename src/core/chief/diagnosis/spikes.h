#pragma once

#include <array>
#include <cmath>
#include <map>

#include "core/chief/membership/roster.h"

namespace gatherd::core {

/// Finds values of headline keys that lie far outside the range of all ranks' recent ones: beyond
/// it by more than its bound's own size, and by many times its width.
class Spikes {
 public:
  /// The roster must outlive this.
  explicit Spikes(const Roster& roster) : roster_(roster) {}

  void note_row(const Row& row);
  [[nodiscard]] const Findings& findings() const { return findings_; }

 private:
  struct Range {
    double low = HUGE_VAL;
    double high = -HUGE_VAL;
  };

  struct History {
    /// Of the rows in the present block, and in the one before.
    std::array<Range, 2> blocks{};
    std::int64_t rows = 0;
    std::int64_t last_step = -1;

    void add(std::int64_t step, Range values);
    [[nodiscard]] Range recent() const;
    /// Empty until there is enough to go by.
    [[nodiscard]] std::optional<Range> usual() const;
  };

  [[nodiscard]] std::optional<Finding> judge(const Row& row, const std::string& key,
                                             const Value& extremes, const History& history) const;

  const Roster& roster_;
  /// By phase, and then by key.
  std::map<std::string, std::map<std::string, History>> phases_;
  std::size_t watched_ = 0;
  /// A spike's echo, in other keys and on other ranks, is no news.
  int rows_muted_ = 0;
  Findings findings_;
};

}  // namespace gatherd::core
