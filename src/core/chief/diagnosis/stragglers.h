#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "core/reduce/combined.h"

namespace gatherd::core {

/// Finds the ranks that stay slower than their peers in a timed section.
///
/// A rank is *slow* in a row if it took a fifth longer, and 5 ms longer, than the median of the
/// others. It is a *suspect* if it was slow in 10 of the section's last 20 rows, and a *straggler*
/// from 18 of them on, until it is no longer a suspect.
class Stragglers {
 public:
  struct Straggler {
    Rank rank;
    std::string section;
    /// Recent averages, in seconds.
    double own;
    double peers;
  };

  /// Takes one row's timers, in the order of the step. Returns who was never found there before.
  std::vector<Straggler> observe(const std::vector<SectionTimes>& timers);

  [[nodiscard]] std::vector<Straggler> current() const;

 private:
  struct History {
    /// A bit per row, the newest lowest.
    std::uint32_t slow = 0;
    double own = 0;
    double peers = 0;
    bool straggles = false;
    bool reported = false;

    [[nodiscard]] int slow_rows() const;
    void add(double own_seconds, double peers_seconds);
  };

  /// Has only the ranks that were ever slow.
  using Section = std::map<Rank, History>;

  static void add_row(Section& section, const SectionTimes& times);

  std::map<std::string, Section, std::less<>> sections_;
};

}  // namespace gatherd::core
