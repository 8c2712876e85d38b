#include "transport/lane.h"
#include "transport/local/channel.h"
#include "transport/local/lane_socket.h"
#include "transport/local/spinner.h"

namespace gatherd::transport {
namespace {

class WorkerLane final : public Lane {
 public:
  WorkerLane(os::Descriptor socket, os::Mapping rings, std::shared_ptr<Spool> spool)
      : socket_(std::move(socket)),
        rings_(std::move(rings)),
        channel_(rings_.bytes(), Channel::End::worker),
        spool_(std::move(spool)) {}
  ~WorkerLane() override { channel_.close(); }

  void send(const Bytes& frame) override {
    channel_.send(frame);
    if (channel_.take_wake_up()) send_wake_up(socket_);
  }

  std::optional<Bytes> receive() override {
    auto frame = channel_.receive();
    if (channel_.take_wake_up()) send_wake_up(socket_);
    return frame;
  }

  [[nodiscard]] int descriptor() const override { return socket_.get(); }

  // Only here is the socket emptied, so a thread that already sleeps on it misses nothing.
  bool prepare_to_sleep() override {
    has_hung_up_ = has_hung_up_ || !take_wake_up(socket_);
    return channel_.prepare_to_sleep() && !has_ended();
  }

  [[nodiscard]] std::uint64_t bytes_taken() const override { return channel_.bytes_taken(); }

  bool await_bytes_beyond(std::uint64_t taken, bool may_nap) override {
    const auto have_come = [&] { return channel_.bytes_arrived() != taken; };
    if (!spinner_.spin_until(have_come) && may_nap)
      channel_.nap(taken, std::chrono::milliseconds(10));
    return have_come();
  }

  [[nodiscard]] bool is_mid_frame() const override { return channel_.is_mid_frame(); }
  [[nodiscard]] bool has_ended() const override {
    return channel_.is_broken() || (has_hung_up_ && !channel_.has_work());
  }
  void look_for_end() override { has_hung_up_ = has_hung_up(socket_); }
  [[nodiscard]] std::shared_ptr<Spool> spool() const override { return spool_; }

 private:
  os::Descriptor socket_;
  os::Mapping rings_;
  Channel channel_;
  std::shared_ptr<Spool> spool_;
  Spinner spinner_;
  bool has_hung_up_ = false;
};

}  // namespace

std::shared_ptr<Lane> open_lane(const std::string& offer, const Endpoint& endpoint) {
  const auto terms = LaneOffer::parse(offer);
  // Whoever goes through a proxy or a tunnel wants to.
  if (!terms || (endpoint.address.is_tcp && endpoint.address.port != terms->port)) return nullptr;
  os::Descriptor socket = connect_lane(terms->socket_name);
  if (!socket) return nullptr;
  const os::Descriptor memory = os::make_shared_memory();
  os::Mapping rings = os::Mapping::of_new(memory, 0, Channel::memory_for(lane_ring_bytes));
  std::shared_ptr<Spool> spool = Spool::make();
  if (!rings || !spool || !hand_over(socket, terms->ticket, memory, spool->memory()))
    return nullptr;
  return std::make_shared<WorkerLane>(std::move(socket), std::move(rings), std::move(spool));
}

}  // namespace gatherd::transport
