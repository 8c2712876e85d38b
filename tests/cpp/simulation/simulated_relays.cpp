#include "tests/cpp/simulation/simulated_relays.h"

#include "tests/cpp/simulation/simulation.h"

namespace gatherd::test {

SimulatedRelay::SimulatedRelay(Simulation& own_job, std::int64_t own_pid)
    : job(own_job),
      pid(own_pid),
      endpoint{{.host = "relay-" + std::to_string(pid)}},
      network(job.now(), job.random, job.options().longest_delay / 4, Bug::nothing),
      lanes(network, job.options().has_lanes) {
  network.chiefs_endpoint = endpoint;
  network.faults = job.network.faults;
  node = std::make_unique<relay::Node>(
      relay::Node::Options{
          .hello = {.host = "host", .pid = pid, .address = endpoint.address.text()},
          .connect =
              [this](const transport::Endpoint& parent) {
                return job.connect(parent, static_cast<Rank>(-pid), isolated);
              },
          .system = job.system()},
      lanes);
}

void SimulatedRelay::kill() {
  node.reset();
  network.chiefs_endpoint = {};
  network.break_connections(std::nullopt);
  lanes.hang_up(std::nullopt);
}

void SimulatedRelay::reconnect() { job.break_connections(static_cast<Rank>(-pid)); }

bool SimulatedRelay::run_turn() const {
  if (!node || job.now() < paused_until) return false;
  if (node->take_search_due()) node->found(job.search_for_chief());
  node->machine().below().events.clear();
  return node->run_turn();
}

launch::Search SimulatedRelays::search(int host, Choice& choice, bool has_had_a_setback) {
  if (has_had_a_setback && choice.found == homes_[{host, choice.generation}] && choice.found->node)
    ++choice.generation;
  SimulatedRelay*& relay = homes_[{host, choice.generation}];
  if (relay == nullptr || !relay->node) {
    if (job_.chief() == nullptr) return {};
    relay = &all_.emplace_back(job_, job_.new_pid());
  }
  choice.found = relay;
  return {.endpoint = relay->endpoint, .is_relay = true};
}

SimulatedRelay* SimulatedRelays::at(const transport::Endpoint& endpoint) {
  const auto relay = std::ranges::find(all_, endpoint, &SimulatedRelay::endpoint);
  return relay != all_.end() ? &*relay : nullptr;
}

std::vector<SimulatedRelay*> SimulatedRelays::alive() {
  std::vector<SimulatedRelay*> relays;
  for (SimulatedRelay& relay : all_) {
    if (relay.node) relays.push_back(&relay);
  }
  return relays;
}

}  // namespace gatherd::test
