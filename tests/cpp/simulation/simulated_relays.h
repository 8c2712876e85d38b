#pragma once

#include <deque>
#include <map>

#include "relay/node.h"
#include "tests/cpp/simulation/simulated_lanes.h"
#include "tests/cpp/simulation/simulated_network.h"

namespace gatherd::test {

class Simulation;

/// One process of a relay: a real node, and the network and the lanes below it.
struct SimulatedRelay {
  SimulatedRelay(Simulation& job, std::int64_t pid);

  void kill();
  /// Its connection upwards breaks, and is made again.
  void reconnect();
  /// False if it had nothing to do.
  [[nodiscard]] bool run_turn() const;

  Simulation& job;
  const std::int64_t pid;
  const transport::Endpoint endpoint;
  SimulatedNetwork network;
  SimulatedLanes lanes;
  /// Nothing passes between it and its parent.
  bool isolated = false;
  core::Time paused_until{};
  /// Null once it has died.
  std::unique_ptr<relay::Node> node;
};

/// The relays of a job's hosts, which its ranks start as `launch::HostRelay` does.
class SimulatedRelays {
 public:
  /// What a rank remembers of its host's relays.
  struct Choice {
    int generation = 0;
    const SimulatedRelay* found = nullptr;
  };

  explicit SimulatedRelays(Simulation& job) : job_(job) {}

  launch::Search search(int host, Choice& choice, bool has_had_a_setback);
  /// Null unless it is a relay's.
  SimulatedRelay* at(const transport::Endpoint& endpoint);
  /// The dead ones too, as cables lead to them.
  std::deque<SimulatedRelay>& all() { return all_; }
  [[nodiscard]] std::vector<SimulatedRelay*> alive();

 private:
  Simulation& job_;
  std::deque<SimulatedRelay> all_;
  /// By host and generation.
  std::map<std::pair<int, int>, SimulatedRelay*> homes_;
};

}  // namespace gatherd::test
