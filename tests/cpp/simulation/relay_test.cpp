// Jobs with relays, under faults that each test chooses.

#include "base/row_format.h"
#include "base/text.h"
#include "core/reduce/folded_calls.h"
#include "core/relay/relay_machine.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/simulation/reducer_samples.h"
#include "tests/cpp/simulation/simulation.h"

namespace gatherd::test {
namespace {

using namespace std::chrono_literals;
using proto::Partial;
using proto::Reducer;

Simulation::Options relayed(std::int32_t ranks, int hosts, std::int64_t children = 128) {
  return {.world_size = ranks,
          .settings = {.per_rank = {"own*"}, .relay_children = children},
          .has_lanes = true,
          .hosts = hosts};
}

/// Values that a sum in float64 would get wrong, and each oddity that a row names ranks for.
NamedPartials awkward_values(Rank rank, std::int64_t step) {
  std::mt19937_64 random(static_cast<std::uint64_t>((1000 * step) + rank));
  const auto real = [&] {
    return std::ldexp(static_cast<double>(random() % 2001) - 1000,
                      static_cast<int>(random() % 200) - 100);
  };
  NamedPartials values = {
      {"mean", number(real())}, {"loss", number(real())}, {"own", number(real())}};
  for (const Reducer reducer : sampled_reducers())
    values.push_back(sample(reducer, 1 + static_cast<std::int64_t>(random() % 97)));
  Partial shard = number(real());
  shard.reducer = Reducer::sum;
  shard.share = {.layout = 7, .shard = static_cast<std::uint32_t>(rank % 4), .shards = 4};
  values.emplace_back("sharded", shard);
  values.emplace_back(
      "spread", Partial{.reducer = Reducer::stats,
                        .state = proto::Moments{3, 0, real(), std::abs(real()), -1e40, 1e40}});
  if (rank == 5) values.emplace_back("mean", number(step == 1 ? NAN : real()));
  if (rank % 7 == 0) values.emplace_back("rare", number(real()));
  if (step == 2)
    values.emplace_back("disputed", sample(rank == 9 ? Reducer::max : Reducer::min, 1).second);
  return values;
}

/// Every row, and what each round returned.
std::vector<std::string> results_of(Simulation::Options options) {
  Simulation job(std::move(options));
  const Rank ranks = job.options().world_size;
  std::vector<std::string> results;
  const core::Time began = job.now();
  for (std::int64_t step = 0; step < 4; ++step) {
    std::vector<std::shared_ptr<const core::Completion>> rounds;
    proto::Call call{.kind = proto::CallKind::reduce};
    if (step % 2 == 1) call = {.kind = call.kind, .step = step, .phase = "val"};
    for (Rank rank = 0; rank < ranks; ++rank) {
      job.worker(rank).log(awkward_values(rank, step), step);
      job.worker(rank).log({{"second", number(rank)}}, step, true);
      rounds.push_back(job.worker(rank).start(call, encoded(awkward_values(rank, step))));
    }
    REQUIRE(job.run_until([&] { return std::ranges::all_of(rounds, &core::Completion::done); }));
    const core::Completion& last = *rounds.back();
    results.emplace_back(last.failure ? last.failure->message : printable(last.payload.view()));
    // A rate depends on when it is logged.
    job.run_for(began + (2s * (step + 1)) - job.now());
  }
  job.close_all();
  for (Row row : job.typed_rows()) {
    row.time = 0;
    results.push_back(line_of(row));
  }
  std::ranges::sort(results);
  return results;
}

void run_barrier(Simulation& job) {
  std::vector<std::shared_ptr<const core::Completion>> rounds;
  rounds.reserve(job.options().world_size);
  for (Rank rank = 0; rank < job.options().world_size; ++rank)
    rounds.push_back(job.worker(rank).start({}));
  REQUIRE(job.run_until([&] { return std::ranges::all_of(rounds, &core::Completion::done); }));
  for (const auto& round : rounds) CHECK(round->failure.value_or(proto::Failure{}).message.empty());
}

std::size_t count_of(std::string_view text, std::string_view part) {
  std::size_t count = 0;
  for (auto at = text.find(part); at != std::string_view::npos; at = text.find(part, at + 1))
    ++count;
  return count;
}

}  // namespace

TEST_CASE("results have the same bits behind any tree of relays") {
  const std::vector<std::string> direct = results_of(relayed(24, 0));
  CHECK(direct.size() == 10);
  for (const auto& [hosts, children] : {std::pair(1, 128), {3, 128}, {4, 2}, {5, 1}, {24, 3}}) {
    INFO(hosts << " hosts, " << children << " children");
    const std::vector<std::string> results = results_of(relayed(24, hosts, children));
    REQUIRE(results.size() == direct.size());
    for (std::size_t i = 0; i < direct.size(); ++i) CHECK(results[i] == direct[i]);
  }
}

// The results would be right as well if the chief refused every fold, and ranks sent all again.
TEST_CASE("in a healthy job the chief gets only folds, and one for each round from each relay") {
  Simulation job(relayed(12, 2));
  job.run_for(2s);
  int rounds = 0;
  int batches = 0;
  int unfolded = 0;
  job.network.tap = [&](const Bytes& frame) {
    if (!proto::holds<proto::Bundle>(frame)) return;
    const auto bundle = std::get<proto::Bundle>(proto::decode(frame));
    for (const Bytes& part : bundle.frames) {
      unfolded += proto::holds<proto::Contribution>(part) ? 1 : 0;
      if (proto::holds<proto::Folded>(part))
        ++(std::get<proto::Folded>(proto::decode(part)).is_round ? rounds : batches);
    }
  };
  for (std::int64_t step = 0; step < 5; ++step) {
    for (Rank rank = 0; rank < 12; ++rank) job.worker(rank).log({{"x", number(rank)}}, step, true);
    job.run_for(1s);
    run_barrier(job);
  }
  job.network.tap = {};
  CHECK(job.typed_rows().size() == 5);
  CHECK(rounds == 10);
  CHECK(batches == 10);
  CHECK(unfolded == 0);
}

TEST_CASE("the chief gets a call once for all ranks of a relay, and answers once") {
  const int hosts = GENERATE(1, 3);
  Simulation job(relayed(12, hosts, 1));
  job.run_for(2s);
  std::vector<std::size_t> calls;
  std::set<proto::Route> answered;
  job.network.tap = [&](const Bytes& frame) {
    if (!proto::holds<proto::Bundle>(frame)) return;
    const auto bundle = std::get<proto::Bundle>(proto::decode(frame));
    for (const auto& [route, number] : bundle.items) {
      const Bytes& part = bundle.frames[number];
      if (proto::holds<proto::Ack>(part)) answered.insert(route);
      if (!proto::holds<proto::Folded>(part)) continue;
      const core::FoldedBatches folded(std::get<proto::Folded>(proto::decode(part)).body);
      if (folded.batches.size() < 12) continue;
      for (const auto& party : folded.parties) calls.push_back(party.calls.size());
    }
  };
  for (Rank rank = 0; rank < 12; ++rank) job.worker(rank).log({{"x", number(rank)}}, 0, true);
  job.run_for(900ms);
  job.network.tap = {};
  CHECK(calls == std::vector<std::size_t>{1});
  CHECK(answered == std::set{proto::own_route});
  REQUIRE(job.typed_rows().size() == 1);
  CHECK(job.typed_rows()[0].ranks == 12);
  CHECK(job.typed_rows()[0].metrics.at("x") == 5.5);
}

TEST_CASE("a relay does not hold back ranks that all wait for their calls to be delivered") {
  const auto never = [](const proto::Process& /*process*/) { return false; };
  core::RelayMachine relay({}, {}, {never, never});
  relay.connect({}, {}, true);
  relay.receive_from_above({}, proto::encode(proto::RelayTerms{.chief_id = "chief"}));
  for (const Rank rank : {0, 1}) {
    relay.receive({}, std::to_string(rank),
                  proto::encode(proto::Hello{
                      .rank = rank, .world_size = 2, .incarnation = "i", .tells_passes = true}));
  }
  const core::Time now = core::Time() + 10ms;
  relay.send_what_is_due(now);
  proto::Writer no_names;
  proto::write_log_names(no_names, {});
  for (std::uint64_t round = 0; round < 3; ++round) {
    for (const Rank rank : {0, 1}) {
      relay.above().clear();
      relay.receive(
          now, std::to_string(rank),
          proto::encode_log_frame({0, proto::log_group, round}, round, no_names.view(), {}));
      relay.send_what_is_due(now);
      CHECK(std::ssize(relay.above()) == rank);
    }
  }
}

TEST_CASE("ranks that call unevenly and go back get the same rows behind relays") {
  const auto rows_of = [](std::uint64_t seed, int hosts) {
    Simulation job(relayed(8, hosts, 1));
    job.run_for(2s);
    std::mt19937_64 random(seed);
    for (std::int64_t turn = 0, step = 0; turn < 24; ++turn, ++step) {
      if (turn == 12) step -= static_cast<std::int64_t>(random() % 6);
      const std::uint64_t extra = random();
      for (Rank rank = 0; rank < 8; ++rank) {
        job.worker(rank).log({{"loss", number(static_cast<double>(rank * turn))}}, step);
        if ((extra >> rank & 1U) != 0) job.worker(rank).log({{"own", number(rank)}}, step);
        job.worker(rank).log({}, step, true);
      }
      job.run_for(std::chrono::milliseconds(random() % 120));
    }
    job.close_all();
    std::vector<std::string> lines;
    for (Row row : job.typed_rows()) {
      row.time = 0;
      lines.push_back(line_of(row));
    }
    return lines;
  };
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    INFO("seed " << seed);
    const std::vector<std::string> direct = rows_of(seed, 0);
    CHECK(direct.size() == 24);
    CHECK(rows_of(seed, 1) == direct);
    CHECK(rows_of(seed, 3) == direct);
  }
}

TEST_CASE("relays beyond the chief's share become the children of others") {
  Simulation job(relayed(12, 6, 2));
  run_barrier(job);
  CHECK(job.relays.alive().size() == 6);
  CHECK(count_of(job.chief_log(), "a relay (") == 2);
}

TEST_CASE("a timeout names the slow rank behind a relay, and not its host") {
  Simulation job(relayed(12, 3, 1));
  std::vector<std::shared_ptr<const core::Completion>> rounds;
  for (Rank rank = 0; rank < 12; ++rank) {
    if (rank != 7) rounds.push_back(job.worker(rank).start({}, {}, 2s));
  }
  REQUIRE(job.run_until([&] { return std::ranges::all_of(rounds, &core::Completion::done); }));
  for (const auto& round : rounds)
    CHECK(round->failure.value_or(proto::Failure{}).ranks == Ranks{7});
}

TEST_CASE("a relay tells of a death within a second, with the calls that were never sent") {
  Simulation job(relayed(4, 2, 1));
  job.run_for(2s);
  job.worker(3).log({{"last", number(3)}}, 0, true);
  job.worker(3).dead = true;
  job.run_for(1s);
  CHECK(contains(job.chief_log(), "rank 3 (host"));
  CHECK(contains(job.chief_log(), "died: its process ended without closing; it had logged step 0"));
}

TEST_CASE("ranks go on when their relay or its parent is killed or frozen") {
  const bool is_killed = GENERATE(true, false);
  const std::size_t victim = GENERATE(0, 2);
  Simulation job(relayed(6, 3, 1));
  run_barrier(job);
  const core::Time began = job.now();
  for (Rank rank = 0; rank < 6; ++rank) job.worker(rank).log({{"x", number(rank)}}, 0, true);
  job.run_for(core::tick);
  if (is_killed) job.relays.all()[victim].kill();
  job.relays.all()[victim].paused_until = core::Time::max();
  run_barrier(job);
  CHECK(job.now() - began < 8s);
  job.close_all();
  REQUIRE(job.typed_rows().size() == 1);
  CHECK(job.typed_rows()[0].ranks == 6);
  CHECK(job.typed_rows()[0].metrics.at("x") == 2.5);
  CHECK(job.history().attempts.at(0).header.outcome == core::AttemptOutcome::completed);
  CHECK(job.history().attempts.at(0).header.findings.empty());
}

TEST_CASE("a member names the ranks of a large group once, and then in a few bytes") {
  proto::GroupSpec evens{.name = "evens"};
  for (Rank rank = 0; rank < 100'000; rank += 2) evens.ranks.push_back(rank);
  core::Outbox out;
  core::RoundClient rounds(out);
  rounds.connect({}, {});
  for (std::uint64_t round = 0; round < 2; ++round) {
    rounds.start({}, {.id = {.group = evens.id()}, .group = evens}, 1s);
    rounds.receive({}, proto::Ack{.id = {0, evens.id(), round}});
  }
  REQUIRE(out.frames.size() == 2);
  CHECK(out.frames[0].size() < 150);
  const auto runs_in = [&](std::size_t frame) {
    return std::get<proto::Contribution>(proto::decode(out.frames[frame])).runs;
  };
  CHECK(proto::ranks_in(runs_in(0).value_or(std::vector<proto::RankRun>()), 100'000) ==
        evens.ranks);
  CHECK(runs_in(1).value_or(std::vector<proto::RankRun>(1)).empty());
}

}  // namespace gatherd::test
