#include "proto/value_codec.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/simulation/simulation.h"

namespace gatherd::test {
namespace {

using namespace std::chrono_literals;

/// All the values of a rank that logs at random, goes back, and is killed. Wrong passes would mix
/// some.
std::set<std::string> values_of_a_killed_rank(std::uint64_t seed, bool sends_everything) {
  Simulation job({.world_size = 1, .settings = {.patience = 1000s}, .has_lanes = true});
  std::mt19937_64 random(seed);
  SimulatedWorker& worker = job.worker(0);
  const proto::Partial count{.reducer = proto::Reducer::rate,
                             .state = proto::Cell{.weight = 1, .value = 64}};
  std::int64_t step = 0;
  for (std::uint64_t calls = random() % 400; calls > 0; --calls) {
    if (random() % 8 == 0) job.run_for(core::tick);
    if (random() % 100 == 0) worker.isolated = !worker.isolated;
    step = random() % 30 == 0 ? static_cast<std::int64_t>(random() % (step + 1)) : step + 1;
    NamedPartials values = {{"loss", number(static_cast<double>(calls))}, {"speed", count}};
    if (random() % 5 == 0) values.emplace_back("rare", number(1));
    worker.log(values, step, true, random() % 10 == 0 ? "val" : "train");
  }
  if (sends_everything) {
    worker.isolated = false;
    job.run_for(5s);
  }
  worker.dead = true;
  job.run_for(1s);
  std::set<std::string> values;
  for (const Row& row : job.typed_rows()) {
    for (const auto& [key, value] : row.metrics)
      values.insert(to_string(List{row.phase, key, row.step, value}));
  }
  return values;
}

TEST_CASE(
    "a rank that is killed leaves the values that it would have sent, with passes and rates") {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    INFO("seed " << seed);
    CHECK(values_of_a_killed_rank(seed, false) == values_of_a_killed_rank(seed, true));
  }
}

TEST_CASE("a rank whose lane ends goes on without one") {
  Simulation job({.world_size = 1, .has_lanes = true});
  REQUIRE(job.worker(0).is_on_lane());
  CHECK_FALSE(contains(job.chief_log(), "reconnected"));
  job.worker(0).log({{"x", number(1)}}, 0, true);
  const auto round = job.worker(0).start({});
  job.worker(0).reconnect();
  job.run_for(1s);
  CHECK((round->done && !round->failure && !job.worker(0).is_on_lane()));
  CHECK(job.rows().size() == 1);
}

Bytes result_of_reduce(Simulation& job, const std::vector<NamedPartials>& values,
                       proto::Call call) {
  call.kind = proto::CallKind::reduce;
  std::vector<std::shared_ptr<const core::Completion>> rounds;
  rounds.reserve(values.size());
  for (Rank rank = 0; rank < std::ssize(values); ++rank)
    rounds.push_back(job.worker(rank).start(call, encoded(values[rank]), 1h));
  REQUIRE(job.run_until([&] { return std::ranges::all_of(rounds, &core::Completion::done); }));
  const core::Completion& last = *rounds.back();
  REQUIRE_FALSE(last.failure);
  return last.keys ? proto::encode_dict(proto::NamedReals{last.keys, last.payload}.to_dict())
                   : last.payload;
}

TEST_CASE("key sets that come, go and get lost give the bits of a round with names") {
  Simulation job({.world_size = 3, .settings = {.heartbeat_timeout = 1000s}});
  job.network.faults = {.loss = 0.05, .duplication = 0.05};
  std::mt19937_64 random(1);
  const std::array<double, 7> odd = {0.0, -0.0, 1e308, -1e308, 1e-320, HUGE_VAL, std::nan("")};
  for (std::int64_t round = 0; round < 300; ++round) {
    const std::string stem = std::to_string(random() % (round < 150 ? 3 : 40));
    std::vector<NamedPartials> values(3);
    for (NamedPartials& own : values) {
      for (const auto reducer :
           {proto::Reducer::mean, proto::Reducer::sum, proto::Reducer::min, proto::Reducer::max}) {
        proto::Partial value = number(random() % 4 == 0 ? odd.at(random() % odd.size())
                                                        : std::ldexp(random() % 999, -7) / 3);
        value.reducer = reducer;
        if (random() % 50 != 0) own.emplace_back(stem + std::string(name_of(reducer)), value);
      }
    }
    if (round % 37 == 0) job.worker(1).reconnect();
    INFO("round " << round);
    // A round with a row always goes the long way.
    CHECK(result_of_reduce(job, values, {}) ==
          result_of_reduce(job, values, {.step = round, .phase = "val"}));
  }
}

TEST_CASE("a repeat is never taken for another call, whichever frames are lost") {
  const int hosts = GENERATE(0, 2);
  Simulation job({.world_size = 2, .settings = {.heartbeat_timeout = 1000s}, .hosts = hosts});
  job.network.faults = {.loss = 0.1, .duplication = 0.1};
  std::mt19937_64 random(2);
  std::array<std::string, 2> tags;
  for (int round = 0; round < 400; ++round) {
    if (random() % 4 == 0) tags.at(random() % 2) = random() % 2 == 0 ? "a" : "";
    std::vector<std::shared_ptr<const core::Completion>> rounds;
    rounds.reserve(tags.size());
    for (Rank rank = 0; rank < 2; ++rank) {
      rounds.push_back(
          job.worker(rank).start({.kind = proto::CallKind::reduce, .tag = tags.at(rank)},
                                 encoded({{"x", number(round + (2 * rank))}}), 1h));
    }
    REQUIRE(job.run_until([&] { return std::ranges::all_of(rounds, &core::Completion::done); }));
    INFO("round " << round);
    const core::Completion& own = *rounds[0];
    REQUIRE(own.failure.has_value() == (tags[0] != tags[1]));
    if (own.failure) continue;
    CHECK((own.keys ? proto::NamedReals{own.keys, own.payload}.to_dict()
                    : proto::decode_value(own.payload).as<Dict>())
              .at("x") == round + 1.0);
  }
}

TEST_CASE("only the first of equal rounds carries names, up or down") {
  core::Outbox out;
  core::RoundClient client(out);
  client.connect({}, {.accepts_key_sets = true});
  const std::string name(200, 'k');
  const proto::Contribution contribution{.call = {.kind = proto::CallKind::reduce},
                                         .payload = encoded({{name, number(1)}})};
  for (std::uint64_t round = 0; round < 2; ++round) {
    client.start({}, proto::Contribution(contribution), 1s);
    CHECK(contains(std::string(out.frames.back().view()), name) == (round == 0));
    CHECK(proto::holds<proto::Repeat>(out.frames.back()) == (round == 1));
    if (round == 0) client.receive({}, proto::Ack{});
  }
  client.receive({}, proto::UnknownKeys{{.round = 1}});
  CHECK(contains(std::string(out.frames.back().view()), name));

  Simulation job({.world_size = 1});
  job.run_for(1s);
  int refusals = 0;
  job.network.tap = [&](const Bytes& frame) {
    refusals += proto::holds<proto::UnknownKeys>(frame) ? 1 : 0;
  };
  for (int left = 3; left > 0; --left) {
    const auto round = job.worker(0).start(contribution.call, contribution.payload);
    job.run_for(100ms);
    CHECK(round->payload.size() == 9);
  }
  job.network.tap = {};
  CHECK(refusals == 0);
}

}  // namespace
}  // namespace gatherd::test
