#include "proto/parts.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/simulation/simulation.h"

namespace gatherd::test {
namespace {

using namespace std::chrono_literals;
using proto::CallKind;
using proto::FailureKind;

proto::Failure failure_of(const core::Completion& round) {
  return round.failure.value_or(proto::Failure{});
}

TEST_CASE("a step is written without a rank that stays silent") {
  Simulation job({.world_size = 3, .settings = {.patience = 5s}});
  job.worker(2).log({{"loss", number(9)}}, 6, true);
  job.run_for(100ms);
  job.worker(2).isolated = true;
  job.worker(0).log({{"loss", number(1)}}, 7, true);
  job.worker(1).log({{"loss", number(3)}}, 7, true);
  job.run_for(4s);
  CHECK(job.rows().size() == 1);
  job.run_for(2s);
  CHECK(job.rows().at(1).at("metrics").at("loss") == Value(2.0));
  CHECK(job.rows().at(1).at("missing") == Value(List{2}));
}

TEST_CASE("a rank that never logs is waited for only during the phase's first 5 s") {
  Simulation job({});
  job.worker(0).log({{"x", number(1)}}, 0, true);
  job.run_for(4s);
  CHECK(job.rows().empty());
  job.run_for(2s);
  job.worker(0).log({{"x", number(1)}}, 1, true);
  job.run_for(200ms);
  CHECK(job.rows().size() == 2);
  CHECK(job.rows().at(0).find("missing") == nullptr);
}

TEST_CASE("no ack is sent before the slow rank has arrived, and the log says where that is") {
  Simulation job({.world_size = 3});
  const auto first = job.worker(0).start({.tag = "save"});
  job.worker(1).start({.tag = "save"});
  job.run_for(125s);
  CHECK_FALSE(first->done);
  CHECK(contains(job.chief_log(),
                 "barrier \"save\" has waited 60 s: 2 of 3 ranks arrived.\n  rank 2 (host"));
  CHECK(contains(job.chief_log(), "has waited 120 s"));
  job.worker(2).start({.tag = "save"});
  job.run_for(100ms);
  CHECK((first->done && !first->failure));
}

TEST_CASE("the shortest timeout counts, and a late member gets the same outcome") {
  Simulation job({.world_size = 3});
  const auto patient = job.worker(0).start({});
  job.worker(1).start({}, {}, 2s);
  job.run_for(2200ms);
  CHECK(failure_of(*patient).kind == FailureKind::timeout);
  CHECK(failure_of(*patient).ranks == Ranks{2});
  const auto late = job.worker(2).start({});
  job.run_for(100ms);
  CHECK(late->failure == patient->failure);
}

TEST_CASE(
    "a dead process is noticed within 2 s, and one that is cut off at the heartbeat timeout") {
  for (const bool killed : {true, false}) {
    Simulation job({});
    const auto round = job.worker(0).start({});
    (killed ? job.worker(1).dead : job.worker(1).isolated) = true;
    const Time start = job.now();
    REQUIRE(job.run_until([&] { return round->done; }));
    CHECK(failure_of(*round).kind == FailureKind::rank_lost);
    CHECK(job.now() - start <= (killed ? 2s : 31s));
    CHECK(job.now() - start >= (killed ? 0s : 28s));
  }
}

TEST_CASE("a rank that the last chief let into the next round is not blamed for running ahead") {
  Simulation job({});
  const auto alone = job.worker(1).start({}, {}, 1s);
  job.run_for(2s);
  CHECK(failure_of(*alone).kind == FailureKind::timeout);
  job.kill_chief();
  job.start_chief();
  job.run_for(3s);
  for (const Rank rank : {0, 1}) {
    const auto round = job.worker(rank).start({});
    job.run_for(100ms);
    CHECK(failure_of(*round).kind == FailureKind::chief_lost);
  }
}

TEST_CASE("a restarted chief makes a round again only if no member has finished it") {
  for (const bool one_has_finished : {false, true}) {
    Simulation job({});
    const auto first = job.worker(0).start({.kind = CallKind::allgather}, Bytes("a"));
    job.run_for(100ms);
    job.worker(0).isolated = true;
    job.worker(1).isolated = !one_has_finished;
    const auto second = job.worker(1).start({.kind = CallKind::allgather}, Bytes("b"));
    job.run_for(100ms);
    CHECK(second->done == one_has_finished);
    job.kill_chief();
    job.worker(0).isolated = job.worker(1).isolated = false;
    job.run_for(5s);
    job.start_chief();
    job.run_for(5s);
    REQUIRE((first->done && second->done && !second->failure));
    CHECK((one_has_finished ? failure_of(*first).kind == FailureKind::chief_lost
                            : first->payload == second->payload));
  }
}

TEST_CASE("a rank that was given up on comes back, unless a round has failed for want of it") {
  for (const bool was_needed : {false, true}) {
    Simulation job({});
    job.worker(1).paused_until = job.now() + 1h;
    if (was_needed) job.worker(0).start({});
    job.run_for(1h + 5s);
    const auto round = job.worker(1).start({});
    job.worker(0).start({});
    job.run_for(1s);
    CHECK((round->done && round->failure.has_value() == was_needed));
    job.close_all();
    CHECK(job.history().attempts.at(0).header.failed_rank.has_value() == was_needed);
  }
}

TEST_CASE("a pause of the whole job uses up neither patience nor a round's timeout") {
  Simulation job({});
  job.worker(0).log({{"x", number(1)}}, 0, true);
  const auto round = job.worker(0).start({}, {}, 10s);
  job.run_for(1s);
  job.faults.chief_paused_until = job.worker(0).paused_until = job.worker(1).paused_until =
      job.now() + 1h;
  job.run_for(1h + 2s);
  CHECK((job.rows().empty() && !round->done));
  job.worker(1).log({{"x", number(3)}}, 0, true);
  job.worker(1).start({});
  job.run_for(1s);
  CHECK((round->done && !round->failure && job.rows().size() == 1));
}

TEST_CASE("a connection that breaks during a large transfer is invisible") {
  Simulation job({.longest_delay = 100ms});
  const Bytes payload(std::string(3 * limits::mib, 'x') + "end");
  const auto round = job.worker(0).start({.kind = CallKind::allgather}, payload);
  job.worker(1).start({.kind = CallKind::allgather}, Bytes("small"));
  for (int turn = 0; turn < 100 && !round->done; ++turn) {
    job.run_for(1300ms);
    job.worker(0).reconnect();
  }
  REQUIRE((round->done && !round->failure));
  CHECK((proto::split_parts(round->payload) == std::vector{payload, Bytes("small")}));
  job.run_for(3s);
  CHECK(job.chief()->held_bytes() == 0);
}

TEST_CASE("a disk that hangs delays only the rounds that write a row") {
  Simulation job({.world_size = 1});
  job.faults.disk_hangs = true;
  const auto plain = job.worker(0).start({.kind = CallKind::reduce});
  job.run_for(100ms);
  CHECK(plain->done);
  const auto with_row = job.worker(0).start({.kind = CallKind::reduce, .step = 1, .phase = "val"});
  job.run_for(60s);
  CHECK_FALSE(with_row->done);
  job.faults.disk_hangs = false;
  job.run_for(200ms);
  CHECK((with_row->done && job.rows().size() == 1));
}

TEST_CASE("a worker lets go of a step once its row is written, though an older one is open") {
  Simulation job({.world_size = 1});
  job.worker(0).log({{"x", number(1)}}, 0, false, "val");
  job.run_for(2s);
  const std::size_t kept = job.worker(0).machine.log_queue().bytes();
  for (int step = 0; step < 100; ++step) {
    job.worker(0).log({{"x", number(1)}}, step, true);
    job.run_for(50ms);
  }
  job.run_for(2s);
  CHECK(kept > 0);
  CHECK(job.worker(0).machine.log_queue().bytes() == kept);
}

TEST_CASE("a newcomer waits for the rank's holder, and the survivors log under the old attempt") {
  Simulation job({});
  SimulatedWorker& survivor = job.worker(0);
  SimulatedWorker& holder = job.worker(1);
  const SimulatedWorker& newcomer = job.add_worker(1);
  job.run_for(10s);
  CHECK_FALSE(newcomer.machine.welcome());
  holder.dead = true;
  job.run_for(2s);
  CHECK(newcomer.machine.welcome().value_or(proto::Welcome{}).attempt == 1);
  survivor.log({{"x", number(1)}}, 0, true);
  job.run_for(1s);
  CHECK(job.rows().at(0).at("attempt") == Value(0));
}

TEST_CASE("what a closed rank left in an open row counts if the chief dies too") {
  Simulation job({});
  job.worker(0).log({{"x", number(1)}}, 0);
  job.worker(1).log({{"x", number(3)}}, 0);
  job.worker(1).close();
  job.run_for(1s);
  job.kill_chief();
  job.start_chief();
  job.close_all();
  CHECK(job.rows().at(0).at("metrics").at("x") == Value(2.0));
  CHECK(job.rows().at(0).find("missing") == nullptr);
}

}  // namespace
}  // namespace gatherd::test
