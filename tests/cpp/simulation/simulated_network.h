#pragma once

#include <deque>
#include <functional>
#include <map>
#include <random>

#include "core/clock.h"
#include "tests/cpp/simulation/planted_bugs.h"
#include "transport/connection.h"
#include "transport/listener.h"

namespace gatherd::test {

/// A transport that delays, loses and repeats frames. This is the chief's end of it.
class SimulatedNetwork final : public transport::Listener {
 public:
  /// The chances are per frame.
  struct Faults {
    double loss = 0;
    double duplication = 0;
  };

  /// The references must outlive this.
  SimulatedNetwork(const core::Time& now, std::mt19937_64& random, core::Duration longest_delay,
                   Bug bug)
      : now_(now), random_(random), longest_delay_(longest_delay), bug_(bug) {}

  /// Nothing passes while `isolated`, which must outlive the connection.
  std::unique_ptr<transport::Connection> connect(const transport::Endpoint& endpoint, Rank rank,
                                                 const bool& isolated);
  /// Those of one rank, or all. What was in flight is lost, and the chief sees a new peer.
  void break_connections(std::optional<Rank> rank);

  std::optional<Incoming> receive() override;
  void send(const std::string& peer, const Bytes& frame) override;
  bool wait(std::chrono::milliseconds /*timeout*/, int /*other*/) override { return false; }
  Rejections check_connections() override { return {}; }

  Faults faults;
  /// Sees each frame that reaches or leaves this end.
  std::function<void(const Bytes&)> tap;
  /// Only connections to this reach the chief.
  transport::Endpoint chiefs_endpoint;

 private:
  struct Packet {
    core::Time due;
    Bytes frame;
  };
  using Queue = std::deque<Packet>;
  class Cable;

  void put(const Cable& cable, Queue& queue, const Bytes& frame);
  [[nodiscard]] std::optional<Bytes> take(Queue& queue) const;

  const core::Time& now_;
  std::mt19937_64& random_;
  core::Duration longest_delay_;
  Bug bug_;
  /// By the number that names the peer.
  std::map<std::uint64_t, Cable*> cables_;
  std::uint64_t next_peer_ = 0;
  std::uint64_t last_heard_ = 0;
};

}  // namespace gatherd::test
