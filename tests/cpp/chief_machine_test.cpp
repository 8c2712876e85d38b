// The chief's state machine under frames that the tests make by hand.
#include "core/chief/chief_machine.h"

#include "proto/log_batch.h"
#include "tests/cpp/catch.h"

namespace gatherd::test {
namespace {

using namespace std::chrono_literals;

/// Rank 0 has joined it.
struct BareChief {
  explicit BareChief(std::int32_t world_size, core::ChiefSettings settings = {})
      : machine(now, std::move(settings), {}, {}, {is_out_of_sight, is_out_of_sight}) {
    take("rank", proto::Hello{.world_size = world_size, .incarnation = "rank"});
  }

  static bool is_out_of_sight(const proto::Process& /*process*/) { return false; }

  void take(const core::Peer& from, const proto::Message& message) {
    machine.receive(now, from, proto::encode(message));
  }

  void take_guest(const std::string& name) {
    take(name, proto::Hello{.incarnation = name, .guest = name});
  }

  /// A batch with one call, whose step is the batch's round.
  void take_step(const core::Peer& from, std::uint64_t step) {
    proto::Writer names;
    proto::write_log_names(names, {"train", "loss"});
    proto::Writer call;
    const std::size_t start =
        proto::begin_logged_call(call, {.step = static_cast<std::int64_t>(step)});
    call.count(1);
    proto::write_single(call, proto::Reducer::mean, 1);
    proto::end_logged_call(call, start);
    machine.receive(
        now, from,
        proto::encode_log_frame({0, proto::log_group, step}, step, names.view(), call.view()));
  }

  std::vector<std::int64_t> new_steps() {
    machine.combine_steps();
    std::vector<std::int64_t> steps;
    if (const auto update = machine.take_update()) {
      for (const auto& row : update->rows) steps.push_back(row->step);
    }
    return steps;
  }

  core::Time now = core::Time() + 1h;
  core::ChiefMachine machine;
};

}  // namespace

TEST_CASE("all who ask for the status of a large job are answered in 2 s, and need ask only once") {
  BareChief chief(70'000);
  const std::vector<core::Peer> viewers = {"a", "b", "c"};
  for (const core::Peer& viewer : viewers) chief.take(viewer, proto::StatusQuery{});
  const auto answered = [&] {
    std::vector<core::Peer> peers;
    for (const auto& [peer, frame] : chief.machine.effects().sends) {
      if (proto::holds<proto::Report>(frame)) peers.push_back(peer);
    }
    return peers;
  };
  CHECK(answered().size() == 1);
  for (core::Time now = chief.now; now <= chief.now + 2s; now += core::tick)
    chief.machine.advance(now);
  CHECK(answered() == viewers);
}

TEST_CASE("the memory for open steps grows with the ranks beyond 65,536") {
  const auto [size, mib] = GENERATE(std::pair(2, 1U), std::pair(131'072, 2U));
  BareChief chief(size, {.max_log_bytes = limits::mib});
  std::uint64_t most = 0;
  for (std::uint64_t step = 0; step < 100'000 && chief.new_steps().empty(); ++step) {
    chief.take_step("rank", step);
    most = std::max(most, chief.machine.held_bytes());
  }
  CHECK(most / limits::mib == mib);
}

// A relay can bring a guest's hello, and a batch that was meant for the last chief, to the next.
TEST_CASE("a guest's batch that overtakes its new start does not hide the ones before it") {
  BareChief chief(1);
  chief.take_guest("guest");
  for (const std::uint64_t step : {2, 0, 1, 2}) chief.take_step("guest", step);
  chief.take("guest", proto::Goodbye{});
  chief.take("rank", proto::Goodbye{});
  CHECK(chief.new_steps() == std::vector<std::int64_t>{0, 1, 2});
}

TEST_CASE("a guest that the chief has forgotten goes on where it was") {
  BareChief chief(1);
  chief.take_guest("guest");
  chief.take_step("guest", 0);
  chief.take("guest", proto::Goodbye{});
  for (int other = 0; other < 2048; ++other) {
    chief.take_guest(std::to_string(other));
    chief.take(std::to_string(other), proto::Goodbye{});
  }
  chief.take_guest("guest");
  chief.take_step("guest", 1);
  chief.take("guest", proto::Goodbye{});
  chief.take("rank", proto::Goodbye{});
  CHECK(chief.new_steps() == std::vector<std::int64_t>{0, 1});
}

}  // namespace gatherd::test
