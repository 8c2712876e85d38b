// The floor under a round: ROUTER and DEALER gather and ack BYTES at an endpoint, and do no work.
#include <zmq.hpp>

#include "bench/crowd.h"

namespace gatherd::bench {
namespace {

std::string payload_of(const Crowd& crowd) {
  std::string payload(std::stoul(crowd.arguments.at(5)), 'x');
  return payload;
}

int host_dealers(const Crowd& crowd, const std::vector<int>& ranks) {
  const std::string payload = payload_of(crowd);
  zmq::context_t context(1, 4096);
  std::vector<zmq::socket_t> dealers;
  while (dealers.size() < ranks.size())
    dealers.emplace_back(context, zmq::socket_type::dealer).connect(crowd.place);
  bool all_whole = true;
  crowd.time_rounds(
      [&] {
        for (zmq::socket_t& dealer : dealers) dealer.send(zmq::buffer(payload));
        zmq::message_t ack;
        for (zmq::socket_t& dealer : dealers) all_whole &= dealer.recv(ack) == payload.size();
      },
      ranks[0] == 0);
  return all_whole ? 0 : 1;
}

void gather_and_ack(const Crowd& crowd) {
  crowd.fork_hosts([&](const std::vector<int>& ranks) { return host_dealers(crowd, ranks); });
  const std::string payload = payload_of(crowd);
  zmq::context_t context;
  zmq::socket_t router(context, zmq::socket_type::router);
  router.set(zmq::sockopt::backlog, 4096);
  router.bind(crowd.place);
  std::vector<zmq::message_t> peers(static_cast<std::size_t>(crowd.ranks));
  crowd.time_rounds(
      [&] {
        zmq::message_t contribution;
        for (zmq::message_t& peer : peers) {
          if (!router.recv(peer) || !router.recv(contribution)) throw zmq::error_t();
        }
        for (zmq::message_t& peer : peers) {
          router.send(peer, zmq::send_flags::sndmore);
          router.send(zmq::buffer(payload));
        }
      },
      false);
}

}  // namespace
}  // namespace gatherd::bench

int main(int argc, char** argv) {
  return gatherd::bench::run(argc, argv, gatherd::bench::gather_and_ack);
}
