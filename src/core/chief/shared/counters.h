#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace gatherd::core {

/// What a chief has seen since it started.
struct Counters {
  static constexpr std::array<double, 8> round_second_bounds = {0.001, 0.01, 0.1, 1,
                                                                10,    60,   300, 1800};

  std::uint64_t refusals = 0;
  std::uint64_t failed_rounds = 0;
  /// Rounds by the time from their first arrival to their ack. The last is beyond all bounds.
  std::array<std::uint64_t, round_second_bounds.size() + 1> rounds{};
  double round_seconds = 0;

  void count_round(double seconds) {
    ++rounds[std::ranges::lower_bound(round_second_bounds, seconds) - round_second_bounds.begin()];
    round_seconds += seconds;
  }
};

}  // namespace gatherd::core
