#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "os/shared_memory.h"
#include "transport/listener.h"
#include "transport/local/channel.h"
#include "transport/local/lane_socket.h"
#include "transport/local/spinner.h"

namespace gatherd::transport {

/// The chief's end of every lane, in front of another listener that serves all other peers.
class LaneListener final : public Listener {
 public:
  /// `port` is that of the other's TCP endpoint, or 0. If it cannot listen, it offers no lane.
  LaneListener(std::unique_ptr<Listener> other, int port);
  ~LaneListener() override;

  std::optional<Incoming> receive() override;
  void send(const std::string& peer, const Bytes& frame) override;
  bool wait(std::chrono::milliseconds timeout, int other_descriptor) override;
  Rejections check_connections() override;
  [[nodiscard]] std::string lane_offer() const override;
  std::string take_spool(const std::string& peer, bool has_died) override;

 private:
  using Time = std::chrono::steady_clock::time_point;

  struct Open {
    Open(std::string name, os::Descriptor own_socket, os::Mapping memory, os::Descriptor own_spool);

    std::string peer;
    /// Closed once the worker has gone. The frames that it left are still read.
    os::Descriptor socket;
    os::Mapping rings;
    Channel channel;
    os::Descriptor spool;
  };

  Open* find(const std::string& peer);
  std::optional<Incoming> receive_from_lanes();
  std::optional<Incoming> receive_from_other();
  [[nodiscard]] bool has_work() const;
  void watch(int descriptor) const;
  void hang_up(os::Descriptor& socket);
  /// Returns whether `wanted` can be read.
  bool serve_sockets(int wanted);
  void accept_newcomers();
  void hear_newcomer(int descriptor);
  void remove_ended();

  std::unique_ptr<Listener> other_;
  LaneOffer offer_;
  os::Descriptor listening_;
  os::Descriptor events_;
  int watched_descriptor_ = -1;
  /// By descriptor: those that have yet to hand over their memory.
  std::map<int, os::Descriptor> newcomers_;
  std::vector<std::unique_ptr<Open>> lanes_;
  std::unordered_map<std::uint64_t, Open*> by_number_;
  std::unordered_map<int, Open*> by_socket_;
  std::size_t next_lane_ = 0;
  std::uint64_t lanes_opened_ = 0;
  /// The spools of workers that went with no word, the oldest first.
  std::vector<std::pair<std::string, os::Descriptor>> remains_;
  int broken_lanes_ = 0;
  /// Asking the other costs a system call, so while lanes are busy it is asked only now and then.
  bool other_may_have_frames_ = true;
  bool is_others_turn_ = false;
  Time next_look_at_other_{};
  Spinner spinner_;
};

}  // namespace gatherd::transport
