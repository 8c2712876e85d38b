#include "tests/cpp/catch.h"
#include "tests/cpp/simulation/simulation.h"

namespace gatherd::test {
namespace {

using namespace std::chrono_literals;

std::size_t occurrences(const std::string& text, std::string_view part) {
  std::size_t count = 0;
  for (std::size_t at = 0; (at = text.find(part, at)) != std::string::npos; ++at) ++count;
  return count;
}

proto::Partial timed(double seconds) {
  return {.reducer = proto::Reducer::timer, .state = proto::Cell{.weight = 1, .value = seconds}};
}

template <class Values>
void train_steps(Simulation& job, std::int64_t first, std::int64_t count, Values values_of) {
  for (std::int64_t step = first; step < first + count; ++step) {
    for (Rank rank = 0; rank < job.options().world_size; ++rank)
      job.worker(rank).log(values_of(rank, step), step, true);
    job.run_for(200ms);
  }
}

NamedPartials any_loss(Rank /*rank*/, std::int64_t /*step*/) { return {{"loss", number(1)}}; }

TEST_CASE("a rank that stays slow is named once, and those who wait for it are not") {
  for (const std::int32_t world_size : {2, 3, 4, 8}) {
    Simulation job({.world_size = world_size});
    train_steps(job, 0, 100, [](Rank rank, std::int64_t) -> NamedPartials {
      return {{"timer/data", timed(rank == 1 ? 0.05 : 0.01)},
              {"timer/backward", timed(rank == 1 ? 0.1 : 0.14)}};
    });
    CHECK(occurrences(job.chief_log(), "straggler") == 1);
    CHECK(contains(
        job.chief_log(),
        R"(rank 1 (host, pid 3) is a straggler: it stays slower in "timer/data", at 50.0 ms against its peers' 10.0 ms)"));
    CHECK(job.rows().at(0).at("metrics").at("timer/data/slowest_rank") == 1);
    CHECK(job.chief()->status().stragglers.size() == 1);
    train_steps(job, 100, 20, [](Rank, std::int64_t) -> NamedPartials {
      return {{"timer/data", timed(0.01)}, {"timer/backward", timed(0.1)}};
    });
    CHECK(job.chief()->status().stragglers.empty());
  }
}

TEST_CASE("heavy noise, a short slow spell and a tiny lag make no straggler") {
  Simulation job({.world_size = 4});
  std::lognormal_distribution<double> noise(-3, 1);
  train_steps(job, 0, 1000, [&](Rank rank, std::int64_t step) -> NamedPartials {
    return {{"timer/noisy", timed(noise(job.random))},
            {"timer/spell", timed(rank == 0 && step % 100 < 12 ? 1 : 0.1)},
            {"timer/tiny", timed(rank == 0 ? 0.002 : 0.0001)}};
  });
  CHECK(job.rows().size() == 1000);
  CHECK(!contains(job.chief_log(), "straggler"));
}

TEST_CASE("a key's first NaN is told once, also after an infinity") {
  Simulation job({.world_size = 3});
  train_steps(job, 0, 10, [](Rank rank, std::int64_t step) -> NamedPartials {
    const double odd = step < 5 ? HUGE_VAL : std::nan("");
    return {{"loss", number(rank == 2 && step >= 3 ? odd : 1)}};
  });
  CHECK(occurrences(job.chief_log(), "for the first time") == 2);
  CHECK(contains(job.chief_log(),
                 R"("loss" is NaN for the first time, at step 5 of phase "train", on rank 2)"));
}

TEST_CASE("each stall is told once, whatever pauses came before it") {
  Simulation job({.world_size = 2});
  const auto stalls = [&] { return occurrences(job.chief_log(), "no rank has advanced"); };
  job.run_for(200s);
  train_steps(job, 0, 10, any_loss);
  job.run_for(29s);
  CHECK(stalls() == 0);
  job.run_for(31s);
  CHECK(stalls() == 1);
  CHECK(!job.chief()->status().is_healthy());
  train_steps(job, 10, 10, any_loss);
  job.run_for(29s);
  CHECK(job.chief()->status().is_healthy());
  job.run_for(2s);
  CHECK(stalls() == 2);
}

core::Findings findings_of(Simulation& job) {
  job.run_for(2s);
  return job.history().attempts.at(0).header.findings;
}

TEST_CASE("a NaN is laid to the rank and key that began it, and is a fault while it lasts") {
  Simulation job({.world_size = 3});
  train_steps(job, 0, 10, [](Rank rank, std::int64_t step) -> NamedPartials {
    const bool has_begun = step > 5 || (step == 5 && rank == 1);
    return {{"loss", number(step > 5 ? NAN : 1)}, {"grad_norm", number(has_begun ? NAN : 1)}};
  });
  const core::Findings findings = findings_of(job);
  REQUIRE(findings.size() == 1);
  CHECK(findings[0].text ==
        R"("grad_norm" became NaN at step 5 of phase "train", on rank 1 (host, pid 3))");
  CHECK(!job.chief()->status().is_healthy());
  job.kill_chief();
  job.start_chief();
  train_steps(job, 10, 20,
              [](Rank, std::int64_t) -> NamedPartials { return {{"loss", number(NAN)}}; });
  CHECK(findings_of(job).size() == 1);
  train_steps(job, 30, 3, [](Rank, std::int64_t) -> NamedPartials {
    return {{"loss", number(1)}, {"grad_norm", number(1)}};
  });
  CHECK(findings_of(job).at(0).step == 5);
  CHECK(job.chief()->status().is_healthy());
}

TEST_CASE("a loss scaler's overflows and a noisy loss are no finding, but a spike is") {
  Simulation job({.world_size = 4});
  std::lognormal_distribution<double> noise(0, 0.5);
  train_steps(job, 0, 600, [&](Rank, std::int64_t step) -> NamedPartials {
    const double overflow = step % 2 == 0 ? HUGE_VAL : NAN;
    return {{"loss", number(noise(job.random))},
            {"grad_norm", number(step < 12 || step % 97 == 0 ? overflow : noise(job.random))},
            {"loss_scale", number(step < 300 ? 1 : 8)},
            {"aux_loss", number(step < 300 ? 0 : 1)}};
  });
  CHECK(findings_of(job).empty());
  train_steps(job, 600, 5, [](Rank rank, std::int64_t step) -> NamedPartials {
    return {{"grad_norm", number(step >= 602 ? 9000 : 1)},
            {"loss", number((step == 602 && rank == 3) || step > 602 ? 28000 : 1.2)}};
  });
  const core::Findings findings = findings_of(job);
  REQUIRE(findings.size() == 1);
  CHECK((findings[0].key == "loss" && findings[0].ranks == Ranks{3} && findings[0].step == 602));
  CHECK(job.chief()->status().is_healthy());
}

TEST_CASE("a stuck rank is withdrawn when it comes, and is found again the next time") {
  Simulation job({.world_size = 3});
  for (const std::int64_t first_step : {0, 300}) {
    for (const Rank rank : {1, 2}) job.worker(rank).start({.kind = proto::CallKind::barrier});
    train_steps(job, first_step, 300, any_loss);
    CHECK(findings_of(job).size() == 1);
    job.worker(0).start({.kind = proto::CallKind::barrier});
    CHECK(findings_of(job).empty());
  }
  CHECK(occurrences(job.chief_log(), "finding (stuck): rank 0") == 2);
  CHECK(occurrences(job.chief_log(), "withdrawn (stuck): rank 0") == 2);
}

TEST_CASE("a round that writes no row is acked while the disk hangs") {
  Simulation job({.world_size = 2});
  job.faults.disk_hangs = true;
  train_steps(job, 0, 5, any_loss);
  const auto first = job.worker(0).start({.kind = proto::CallKind::barrier});
  const auto second = job.worker(1).start({.kind = proto::CallKind::barrier});
  job.run_for(2 * core::tick);
  CHECK((first->done && second->done && !first->failure));
  CHECK(job.rows().empty());
}

TEST_CASE("of many ranks, an error names the odd one first") {
  Simulation job({.world_size = 40});
  job.worker(37).isolated = true;
  const auto round = job.worker(0).start({.kind = proto::CallKind::barrier}, {}, 10s);
  job.run_until([&] { return round->done; });
  const std::string message = round->failure.value_or(proto::Failure{}).message;
  CHECK(contains(message, "arrived.\n  rank 37 (host, pid 39) has been silent"));
  CHECK(contains(message, "likewise ranks 2-36, 38, 39"));
}

}  // namespace
}  // namespace gatherd::test
