// The floor under a round: ROUTER and DEALER gather and ack with no work, in separate processes.
// Prints the seconds per round.
//
//   bare_zmq ENDPOINT RANKS ROUNDS BYTES
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <string>
#include <vector>
#include <zmq.hpp>

namespace {

void work(const std::string& endpoint, int rounds, const std::string& payload) {
  zmq::context_t context;
  zmq::socket_t dealer(context, zmq::socket_type::dealer);
  dealer.connect(endpoint);
  for (int round = 0; round <= rounds; ++round) {
    dealer.send(zmq::buffer(payload));
    zmq::message_t ack;
    if (!dealer.recv(ack)) return;
  }
}

double serve(const std::string& endpoint, int ranks, int rounds, const std::string& payload) {
  zmq::context_t context;
  zmq::socket_t router(context, zmq::socket_type::router);
  router.bind(endpoint);
  std::vector<zmq::message_t> peers(static_cast<std::size_t>(ranks));
  std::chrono::steady_clock::time_point start;
  // The first round waits for the connections, and is not timed.
  for (int round = 0; round <= rounds; ++round) {
    for (zmq::message_t& peer : peers) {
      zmq::message_t contribution;
      if (!router.recv(peer) || !router.recv(contribution)) return 0;
    }
    for (zmq::message_t& peer : peers) {
      router.send(peer, zmq::send_flags::sndmore);
      router.send(zmq::buffer(payload));
    }
    if (round == 0) start = std::chrono::steady_clock::now();
  }
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / rounds;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv, argv + argc);
  const int ranks = std::stoi(arguments.at(2));
  const int rounds = std::stoi(arguments.at(3));
  const std::string payload(std::stoul(arguments.at(4)), 'x');
  for (int rank = 0; rank < ranks; ++rank) {
    if (fork() != 0) continue;
    work(arguments[1], rounds, payload);
    return 0;
  }
  std::printf("%.9f\n", serve(arguments[1], ranks, rounds, payload));
  while (wait(nullptr) > 0) {
  }
  return 0;
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "%s\n", error.what()));
  return 1;
}
