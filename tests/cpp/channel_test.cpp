#include "transport/local/channel.h"

#include <sys/socket.h>

#include <future>
#include <random>

#include "tests/cpp/catch.h"
#include "transport/lane.h"
#include "transport/listener.h"
#include "transport/local/lane_socket.h"

namespace gatherd::test {
namespace {

using namespace std::chrono_literals;
using transport::Channel;
using transport::Spool;

Bytes numbered_frame(std::size_t number) {
  std::minstd_rand random(number + 1);
  std::string frame(random() % (number % 10 == 0 ? 3000 : 60), '\0');
  for (char& byte : frame) byte = static_cast<char>(random());
  return Bytes(std::move(frame));
}

// Both ends use one mapping, as ThreadSanitizer follows addresses.
TEST_CASE("frames of any size pass both ways in order, and no wake-up is lost") {
  constexpr std::size_t frames = 5000;
  alignas(64) std::array<char, Channel::memory_for(256)> memory{};
  std::array<os::Doorbell, 2> doorbells;
  const auto run = [&](Channel::End end) {
    Channel channel(memory, end);
    const auto own = static_cast<std::size_t>(end);
    for (std::size_t sent = 0, received = 0; received < frames || channel.has_unsent();) {
      for (; sent < std::min(frames, received + 3); ++sent) channel.send(numbered_frame(sent));
      const auto frame = channel.receive();
      if (frame && *frame != numbered_frame(received++)) return false;
      if (channel.take_wake_up()) doorbells.at(1 - own).ring();
      if (frame || (received == frames && !channel.has_unsent())) continue;
      if (channel.prepare_to_sleep() && !doorbells.at(own).wait_with(-1, 60s)) return false;
    }
    return true;
  };
  auto chief = std::async(std::launch::async, run, Channel::End::chief);
  CHECK(run(Channel::End::worker));
  CHECK(chief.get());
}

TEST_CASE("a frame ends a nap, and none is slept through") {
  alignas(64) std::array<char, Channel::memory_for(256)> memory{};
  const auto run = [&](Channel::End end) {
    Channel channel(memory, end);
    for (int left = 5000; left > 0; --left) {
      if (end == Channel::End::worker) channel.send(Bytes("there"));
      // With no wake-ups, the naps would add up to days.
      while (!channel.receive()) channel.nap(channel.bytes_taken(), 60s);
      if (end == Channel::End::chief) channel.send(Bytes("back"));
    }
    return channel.bytes_taken();
  };
  auto chief = std::async(std::launch::async, run, Channel::End::chief);
  CHECK(run(Channel::End::worker) == 40'000);
  CHECK(chief.get() == 45'000);
}

TEST_CASE("a spool keeps what was not released while it grows and shrinks") {
  const auto spool = Spool::make();
  REQUIRE(spool);
  std::mt19937 random(1);
  std::string expected;
  for (int turn = 0; turn < 300; ++turn) {
    const std::string piece(random() % (turn % 100 < 5 ? 900'000 : 9000), static_cast<char>(turn));
    REQUIRE(spool->append({piece, "."}));
    expected += piece + ".";
    const std::size_t released = random() % expected.size();
    spool->release_before(spool->start() + released);
    REQUIRE((Spool::read(spool->memory()) == expected.erase(0, released)));
  }
  CHECK_FALSE(spool->append({std::string(Spool::most_bytes, 'x'), "."}));
  CHECK((Spool::read(spool->memory()) == expected));
}

TEST_CASE("a lane needs the ticket, and memory that cannot shrink") {
  const transport::Listening listening = transport::listen({});
  const auto offer = transport::LaneOffer::parse(listening.listener->lane_offer())
                         .value_or(transport::LaneOffer{});
  const auto is_taken = [&](const std::string& ticket, const os::Descriptor& memory,
                            std::size_t size) {
    const os::Descriptor socket = transport::connect_lane(offer.socket_name);
    REQUIRE(os::reserve(memory, 0, size));
    REQUIRE(transport::hand_over(socket, ticket, memory, memory));
    listening.listener->check_connections();
    return !transport::has_hung_up(socket);
  };
  constexpr std::size_t size = Channel::memory_for(transport::lane_ring_bytes);
  CHECK(is_taken(offer.ticket, os::make_shared_memory(), size));
  CHECK_FALSE(is_taken("a guess", os::make_shared_memory(), size));
  CHECK_FALSE(is_taken(offer.ticket, os::make_shared_memory(), size / 2));
  CHECK_FALSE(is_taken(offer.ticket, os::temporary_file(), size));
}

TEST_CASE("a chief that cannot see a process reads its spool only if the lane was cut off") {
  const transport::Listening listening = transport::listen({});
  transport::Listener& chief = *listening.listener;
  auto lane = transport::open_lane(chief.lane_offer(), {listening.private_address});
  REQUIRE(lane);
  lane->spool()->append({"last words"});
  lane->send(Bytes("hello"));
  chief.check_connections();
  const std::string peer = chief.receive().value_or(transport::Listener::Incoming{}).peer;
  CHECK(chief.take_spool(peer, false).empty());
  const bool is_cut_off = GENERATE(false, true);
  if (is_cut_off) shutdown(lane->descriptor(), SHUT_RDWR);
  if (!is_cut_off) lane.reset();
  chief.check_connections();
  CHECK(chief.take_spool(peer, false) == (is_cut_off ? "last words" : ""));
  CHECK(chief.take_spool(peer, true).empty());
}

}  // namespace
}  // namespace gatherd::test
