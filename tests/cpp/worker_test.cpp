#include "launch/viewer.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/hosted_chief.h"

namespace gatherd::test {
namespace {

TEST_CASE("distributions, replica checks, texts and lists of tensors") {
  HostedChief chief;
  const auto results = on_ranks(3, [&](Rank rank) {
    Worker worker = connect(chief.options(rank, 3));
    const std::array lengths = {rank, 10 + rank};
    const std::array mask = {true, rank == 2};
    const std::vector both = {view_of(lengths), view_of(mask)};
    const Metrics metrics = {
        {"length", quantiles(lengths, {.q = {0.5, 1}, .where = mask})},
        {"flat", histogram(7, {.replicas = 3})},
        {"rms", mean(4.0 * rank, {.then = "sqrt"})},
        {"list", sum(both, {.where = std::vector{view_of(mask), view_of(mask)}})},
        {"seed", same(rank / 2)},
        {"sample", text("of " + std::to_string(rank))}};
    worker.log(metrics, 0);
    worker.log({{"bad", quantiles(1, {.q = {2}})}, {"worse", text("\xFF")}}, 0);
    return worker.reduce(metrics);
  });
  CHECK(Value(results[1]) == Value(Dict{{"length/p50", 1.0},
                                        {"length/p100", 12.0},
                                        {"flat/edges", Array::of(std::array{7.0, 7.0})},
                                        {"flat/counts", Array::of(std::array<std::int64_t, 1>{1})},
                                        {"flat/nonfinite", 0},
                                        {"rms", 2.0},
                                        {"list", 15 + 4},
                                        {"seed", false},
                                        {"sample", "of 0"}}));
  const Dict& row = chief.rows().at(0);
  CHECK(row.at("metrics").as<Dict>().size() == 8);
  CHECK(row.at("differs") == Value(Dict{{"seed", List{2}}}));
  CHECK(row.at("text") == Value(Dict{{"sample", "of 0"}}));
}

TEST_CASE("a program's own chief answers BroadcastClients, and none of them runs ahead") {
  std::atomic<int> entered = 0;
  const HostedChief chief([&](const Gather& gather) {
    std::string reply = std::to_string(gather.round()) + ":" + std::to_string(entered) + ":";
    for (const Bytes& payload : gather.payloads()) reply += payload.view();
    return Reply(Bytes(reply));
  });
  const auto replies = on_ranks(3, [&](Rank rank) {
    auto client = BroadcastClient::connect(chief.options(rank, 3));
    std::vector<std::string> own;
    for (int round = 0; round < 50; ++round) {
      ++entered;
      own.emplace_back(client.exchange(Bytes(std::to_string(rank))).view());
    }
    return own;
  });
  for (std::size_t round = 0; round < 50; ++round) {
    const std::string expected =
        std::to_string(round) + ":" + std::to_string(3 * (round + 1)) + ":012";
    for (const auto& own : replies) CHECK(own.at(round) == expected);
  }
}

TEST_CASE("a timer records its scope with the next log") {
  HostedChief chief;
  on_ranks(2, [&](Rank rank) {
    Worker worker = connect(chief.options(rank, 2));
    if (rank == 1) {
      const Timer section = worker.timer("data");
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    for (const int step : {0, 1}) worker.log({{"x", 1}}, step);
    return 0;
  });
  const Value& first = chief.rows().at(0).at("metrics");
  CHECK(first.at("timer/data/max").number() >= 0.01);
  CHECK(first.at("timer/data/slowest_rank") == 1);
  CHECK(chief.rows().at(1).at("metrics") == Value(Dict{{"x", 1.0}}));
}

TEST_CASE("a viewer gets a hosted chief's status, and is told why a C++ rank has no stack") {
  using Stacks = proto::StatusQuery::Stacks;
  const HostedChief chief;
  const Worker worker = connect(chief.options());
  launch::Viewer viewer = launch::Viewer::at_address(chief.options().address);
  const std::chrono::seconds timeout(60);
  Value status = viewer.ask(proto::StatusQuery{.stacks = Stacks::ask_anew}, timeout);
  while (status.as<Dict>().find("stacks") == nullptr)
    status = viewer.ask(proto::StatusQuery{.stacks = Stacks::collect}, timeout);
  CHECK(status.at("stacks").as<List>().at(0).at("problem") == "it is not a Python process");
  CHECK(contains(error_text<Refused>([&] { viewer.ask(proto::ExcerptQuery{}, timeout); }),
                 "keeps no record"));
}

TEST_CASE("a C++ job that tells of its own collectives has its stuck rank named") {
  const HostedChief chief;
  std::vector<Worker> workers;
  for (const Rank rank : {0, 1, 2}) workers.push_back(connect(chief.options(rank, 3)));
  for (Worker& worker : workers) {
    const InCollective inside = worker.in_collective("MPI_Allreduce", {.size = 4});
  }
  // Rank 0 waits for rank 1 in a round of gatherd's, and rank 1 for rank 2 in MPI.
  const InCollective inside =
      workers[1].in_collective("MPI_Bcast", {.group = workers[1].group({1, 2}, "pair")});
  CHECK(!error_text<Timeout>([&] {
           workers[0].barrier({.timeout = Seconds(1.5), .group = workers[0].group({0, 1})});
         }).empty());
  launch::Viewer viewer = launch::Viewer::at_address(chief.options().address);
  List findings;
  while (findings.empty())
    findings = viewer.ask(proto::StatusQuery{}, std::chrono::seconds(60)).at("findings").as<List>();
  CHECK(findings[0].at("ranks") == Value(List{2}));
  CHECK(
      contains(findings[0].at("text").as<std::string>(), "not entered MPI_Bcast 1 of group pair"));
}

TEST_CASE("log, an accumulator and reduce from C++") {
  HostedChief chief;
  const auto results = on_ranks(2, [&](Rank rank) {
    Worker worker = connect(chief.options(rank, 2));
    const std::array<bool, 3> real = {true, true, rank == 0};
    worker.log(
        {{"loss", mean(rank == 0 ? 4.0 : 1.0, {.weight = rank == 0 ? 1 : 99})}, {"absent", none}},
        7, {.commit = true});
    Accumulator accumulator;
    for (const int batch : {1, 2})
      accumulator.add({{"n", sum(std::array{batch, 10, 100}, {.where = real})}});
    return worker.reduce(accumulator);
  });
  CHECK(results == std::vector<Dict>(2, {{"n", 246}}));
  CHECK(chief.rows().at(0).at("metrics") == Value(Dict{{"loss", 1.03}, {"absent", none}}));
}

TEST_CASE("every collective from C++") {
  const HostedChief chief;
  const auto results = on_ranks(2, [&](Rank rank) {
    Worker worker = connect(chief.options(rank, 2));
    const std::vector<int> own(static_cast<std::size_t>(rank) + 1, rank);
    const IndexedSlices slices{Array::of(own), Array::of(own), {4}};
    auto pending = worker.allgather(async_op, rank, {.tag = "first"});
    worker.barrier({.group = worker.local_group()});
    const auto gathered = worker.gather_metrics({.metrics = {{"acc", rank}}, .num_batches = 4});
    return List{pending.wait(),
                gathered ? Value(gathered->metrics) : none,
                worker.gather("x", {.dst = 1}).value_or(List{}),
                worker.broadcast(rank, {.src = 1}),
                worker.average_batches({{{"l", rank}}}).at(0),
                worker.merge({{"v", Tuple{{rank}}}}).value_or(Dict{}),
                worker.allreduce(std::array{rank, 5}, {.op = "max"}),
                worker.concat(own),
                worker.allreduce_sparse(slices, {.coalesce = true}).values};
  });
  const auto array = [](const std::vector<int>& values) { return Array::of(values); };
  CHECK(Value(results[0]) ==
        Value(List{List{0, 1}, Dict{{"acc", List{0, 1}}}, List{}, 1, Dict{{"l", 0.5}},
                   Dict{{"v", Tuple{{0, 1}}}}, array({1, 5}), array({0, 1, 1}), array({0, 2})}));
  CHECK(List{results[1][1], results[1][2]} == List{none, List{"x", "x"}});
}

TEST_CASE("errors name the C++ call site, and an unwinding worker tells the others") {
  const HostedChief chief;
  const auto errors = on_ranks(2, [&](Rank rank) {
    std::string mismatch;
    const std::string ending = error_text([&] {
      Worker worker = connect(chief.options(rank, 2));
      mismatch = error_text<Mismatch>([&] { worker.barrier({.tag = std::to_string(rank)}); });
      if (rank == 1) throw Error("own failure");
      worker.barrier();
    });
    return mismatch + ending;
  });
  CHECK(contains(errors[0], "rank 1 called barrier \"1\" at worker_test.cpp:"));
  CHECK(contains(errors[0], "a C++ exception destroyed its worker"));
}

TEST_CASE("a view that cannot be read is an error that names its key") {
  const HostedChief chief;
  Worker worker = connect(chief.options());
  const float element = 0;
  const auto problem = [&](const TensorView& view) {
    return error_text([&] { worker.reduce({{"k", view}}); });
  };
  CHECK(contains(problem({.shape = {3}}), "key \"k\": the value has 3 elements but no data"));
  CHECK(contains(problem({.data = &element, .shape = {-1}}), "impossible shape"));
  CHECK(contains(problem({.data = &element, .shape = {2}, .strides = {INT64_MIN}}),
                 "impossible shape"));
  CHECK(contains(problem({.data = &element, .device = cuda(63)}), "a GPU tensor cannot be read"));
  CHECK(contains(error_text([&] { worker.reduce({{"\xFF", 1}}); }), "not UTF-8"));
}

TEST_CASE("to_array copies a strided view in row order") {
  std::array<std::int32_t, 6> elements = {1, 2, 3, 4, 5, 6};
  const Array transposed =
      to_array({.data = elements.data(), .dtype = DType::i32, .shape = {3, 2}, .strides = {1, 3}});
  elements.fill(0);
  CHECK(transposed.shape == Shape{3, 2});
  CHECK(std::ranges::equal(transposed.values<std::int32_t>(), std::array{1, 4, 2, 5, 3, 6}));
}

TEST_CASE("threads share a worker, also while it closes") {
  HostedChief chief;
  Worker worker = connect(chief.options());
  const auto rounds = on_ranks(4, [&](Rank thread) {
    const Group own = worker.group({0}, std::to_string(thread));
    for (int call = 0; call < 300; ++call) {
      worker.log({{"n", sum(1)}}, 0);
      if (call % 10 == 0) worker.barrier({.group = own});
      if (call % 100 == 0) worker.flush();
    }
    return worker.latest().has_value();
  });
  CHECK(rounds == std::vector<bool>(4, false));
  on_ranks(2, [&](Rank /*thread*/) { return worker.close(), 0; });
  CHECK(chief.rows().at(0).at("metrics").at("n") == Value(1200));
}

}  // namespace
}  // namespace gatherd::test
