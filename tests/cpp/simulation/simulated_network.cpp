#include "tests/cpp/simulation/simulated_network.h"

namespace gatherd::test {

class SimulatedNetwork::Cable final : public transport::Connection {
 public:
  Cable(SimulatedNetwork& network, transport::Endpoint leads_to, Rank of_rank, const bool& is_cut)
      : endpoint(std::move(leads_to)), rank(of_rank), isolated(is_cut), network_(network) {
    plug_in();
  }
  ~Cable() override { network_.cables_.erase(peer_); }

  void plug_in() {
    network_.cables_.erase(peer_);
    peer_ = ++network_.next_peer_;
    network_.cables_[peer_] = this;
    to_chief.clear();
    to_worker.clear();
  }

  void send(const Bytes& frame) override {
    if (endpoint != network_.chiefs_endpoint) return;
    network_.put(*this, to_chief, plant_on_the_way_up(network_.bug_, rank, frame));
    network_.put(*this, to_worker, plant_as_answer(network_.bug_, frame));
  }
  std::optional<Bytes> receive() override { return network_.take(to_worker); }
  [[nodiscard]] int descriptor() const override { return -1; }
  bool take_handshake_failure() override { return false; }

  const transport::Endpoint endpoint;
  const Rank rank;
  const bool& isolated;
  Queue to_chief;
  Queue to_worker;

 private:
  SimulatedNetwork& network_;
  std::uint64_t peer_ = 0;
};

std::unique_ptr<transport::Connection> SimulatedNetwork::connect(
    const transport::Endpoint& endpoint, Rank rank, const bool& isolated) {
  return std::make_unique<Cable>(*this, endpoint, rank, isolated);
}

void SimulatedNetwork::break_connections(std::optional<Rank> rank) {
  for (const auto& [peer, cable] : std::map(cables_)) {
    if (rank.value_or(cable->rank) == cable->rank) cable->plug_in();
  }
}

// Peers take turns, as they do on a ROUTER socket.
std::optional<transport::Listener::Incoming> SimulatedNetwork::receive() {
  auto next = cables_.upper_bound(last_heard_);
  for (std::size_t tried = 0; tried < cables_.size(); ++tried, ++next) {
    if (next == cables_.end()) next = cables_.begin();
    auto frame = take(next->second->to_chief);
    if (!frame || next->second->endpoint != chiefs_endpoint) continue;
    last_heard_ = next->first;
    if (tap) tap(*frame);
    return Incoming{std::to_string(last_heard_), std::move(*frame)};
  }
  return std::nullopt;
}

void SimulatedNetwork::send(const std::string& peer, const Bytes& frame) {
  if (tap) tap(frame);
  const auto found = cables_.find(std::stoull(peer));
  if (found == cables_.end()) return;
  Cable& cable = *found->second;
  put(cable, cable.to_worker, plant_on_the_way_down(bug_, cable.rank, frame));
}

void SimulatedNetwork::put(const Cable& cable, Queue& queue, const Bytes& frame) {
  const auto happens = [&](double chance) {
    return static_cast<double>(random_() % 1000) < chance * 1000;
  };
  if (frame.empty() || cable.isolated || happens(faults.loss)) return;
  for (int copies = happens(faults.duplication) ? 2 : 1; copies > 0; --copies) {
    const auto longest = static_cast<std::uint64_t>(longest_delay_.count());
    queue.push_back({now_ + core::Duration(random_() % (longest + 1)), frame});
  }
}

std::optional<Bytes> SimulatedNetwork::take(Queue& queue) const {
  if (queue.empty() || queue.front().due > now_) return std::nullopt;
  Bytes frame = std::move(queue.front().frame);
  queue.pop_front();
  return frame;
}

}  // namespace gatherd::test
