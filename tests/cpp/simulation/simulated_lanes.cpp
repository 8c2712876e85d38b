#include "tests/cpp/simulation/simulated_lanes.h"

#include <unistd.h>

#include <array>

#include "transport/local/channel.h"

namespace gatherd::test {

using transport::Channel;

class SimulatedLanes::BothEnds final : public transport::Lane {
  alignas(64) std::array<char, Channel::memory_for(1024)> memory_{};

 public:
  BothEnds(Rank of_rank, const bool& is_cut) : rank(of_rank), isolated(is_cut) {}

  void send(const Bytes& frame) override { workers_end.send(frame); }
  std::optional<Bytes> receive() override {
    return isolated ? std::nullopt : workers_end.receive();
  }
  [[nodiscard]] int descriptor() const override { return -1; }
  bool prepare_to_sleep() override { return true; }
  [[nodiscard]] std::uint64_t bytes_taken() const override { return workers_end.bytes_taken(); }
  bool await_bytes_beyond(std::uint64_t /*taken*/, bool /*may_nap*/) override { return false; }
  [[nodiscard]] bool is_mid_frame() const override { return workers_end.is_mid_frame(); }
  [[nodiscard]] bool has_ended() const override { return is_hung_up && !workers_end.has_work(); }
  void look_for_end() override {}
  [[nodiscard]] std::shared_ptr<transport::Spool> spool() const override { return spool_; }

  const Rank rank;
  const bool& isolated;
  Channel workers_end{memory_, Channel::End::worker};
  Channel chiefs_end{memory_, Channel::End::chief};
  bool is_hung_up = false;
  bool is_spool_taken = false;

 private:
  std::shared_ptr<transport::Spool> spool_ =
      transport::Spool::make(static_cast<std::size_t>(getpagesize()));
};

std::shared_ptr<transport::Lane> SimulatedLanes::open(Rank rank, const bool& isolated) {
  const auto lane = std::make_shared<BothEnds>(rank, isolated);
  lanes_["lane " + std::to_string(++opened_)] = lane;
  return lane;
}

void SimulatedLanes::hang_up(std::optional<Rank> rank) {
  std::erase_if(lanes_, [&](const auto& entry) {
    const auto lane = entry.second.lock();
    if (lane) lane->is_hung_up = rank.value_or(lane->rank) == lane->rank;
    return !lane || lane->is_hung_up;
  });
}

std::optional<transport::Listener::Incoming> SimulatedLanes::receive() {
  if (auto incoming = network_.receive()) return incoming;
  auto next = lanes_.upper_bound(last_heard_);
  for (std::size_t tried = 0; tried < lanes_.size(); ++tried, ++next) {
    if (next == lanes_.end()) next = lanes_.begin();
    const auto lane = next->second.lock();
    auto frame = lane && !lane->isolated ? lane->chiefs_end.receive() : std::nullopt;
    if (frame) return Incoming{last_heard_ = next->first, std::move(*frame)};
  }
  return std::nullopt;
}

void SimulatedLanes::send(const std::string& peer, const Bytes& frame) {
  if (!peer.starts_with("lane")) return network_.send(peer, frame);
  const auto found = lanes_.find(peer);
  if (const auto lane = found != lanes_.end() ? found->second.lock() : nullptr)
    lane->chiefs_end.send(frame);
}

std::string SimulatedLanes::take_spool(const std::string& peer, bool has_died) {
  const auto found = lanes_.find(peer);
  const auto lane = found != lanes_.end() && has_died ? found->second.lock() : nullptr;
  if (!lane || std::exchange(lane->is_spool_taken, true)) return {};
  return transport::Spool::read(lane->spool()->memory());
}

}  // namespace gatherd::test
