#pragma once

#include <map>
#include <tuple>

#include "core/clock.h"

namespace gatherd::core {

struct ProcessProbes {
  ProcessProbe has_ended;
  ProcessProbe is_known_to_run;
};

/// One look at the ranks' processes. It asks once for each, as hundreds of ranks may be threads of
/// one process, and asking about such a one is slow.
class ProcessCensus {
 public:
  enum class State : std::uint8_t { runs, has_ended, unknown };

  /// `probes` must outlive this.
  explicit ProcessCensus(const ProcessProbes& probes) : probes_(probes) {}

  State of(const proto::Process& process) {
    const auto [known, is_new] =
        states_.try_emplace({process.pid, process.start_ticks, process.pid_space}, State::runs);
    if (is_new && !probes_.is_known_to_run(process))
      known->second = probes_.has_ended(process) ? State::has_ended : State::unknown;
    return known->second;
  }

  /// How many processes on this host it has looked at.
  [[nodiscard]] std::int64_t count() const {
    return std::ranges::count_if(states_,
                                 [](const auto& one) { return one.second != State::unknown; });
  }

 private:
  const ProcessProbes& probes_;
  std::map<std::tuple<std::int64_t, std::uint64_t, std::string>, State> states_;
};

}  // namespace gatherd::core
