#pragma once

#include <map>

#include "gatherd/error.h"
#include "transport/lane.h"
#include "transport/listener.h"

namespace gatherd::test {

/// Real channels and spools with no socket, in front of a network. They are small, so that frames
/// go in pieces and spools move. This is the chief's end of them.
class SimulatedLanes final : public transport::Listener {
 public:
  /// `network` must outlive this.
  SimulatedLanes(transport::Listener& network, bool are_offered)
      : network_(network), are_offered_(are_offered) {}

  /// Nothing passes while `isolated`, which must outlive the lane.
  std::shared_ptr<transport::Lane> open(Rank rank, const bool& isolated);
  /// Those of one rank, or all. What their workers had sent is lost.
  void hang_up(std::optional<Rank> rank);

  std::optional<Incoming> receive() override;
  void send(const std::string& peer, const Bytes& frame) override;
  bool wait(std::chrono::milliseconds /*timeout*/, int /*other*/) override { return false; }
  Rejections check_connections() override { return {}; }
  [[nodiscard]] std::string lane_offer() const override { return are_offered_ ? "a lane" : ""; }
  std::string take_spool(const std::string& peer, bool has_died) override;

 private:
  class BothEnds;

  transport::Listener& network_;
  bool are_offered_;
  std::map<std::string, std::weak_ptr<BothEnds>> lanes_;
  std::uint64_t opened_ = 0;
  std::string last_heard_;
};

}  // namespace gatherd::test
