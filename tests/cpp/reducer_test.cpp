// The inputs are multiples of 2^-20, so 128-bit integers give the exact results.
#include <algorithm>
#include <cmath>
#include <random>

#include "core/reduce/element.h"
#include "core/reduce/finish.h"
#include "tensor/cpu/reduce.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/simulation/simulation.h"

namespace gatherd::core {
namespace {

constexpr long double unit = 0x1p-20L;

struct Sample {
  std::vector<double> values;
  std::vector<double> weights;
  Int128 sum = 0;
  Int128 squares = 0;
  Int128 weighted = 0;
  Int128 weight = 0;

  explicit Sample(std::mt19937_64& random) {
    // Far from zero for the spread's sake, or around it for cancellation.
    const auto centre = static_cast<std::int64_t>(random() % 2 == 0 ? random() >> 22U : 0);
    for (auto left = 2 + (random() % 600); left > 0; --left) {
      const std::int64_t units = centre + (static_cast<std::int64_t>(random()) >>
                                           (centre != 0 ? 40U : 16U + (random() % 40)));
      const auto own_weight = static_cast<std::int64_t>(values.empty() ? 1 : random() % 16);
      values.push_back(static_cast<double>(static_cast<long double>(units) * unit));
      weights.push_back(static_cast<double>(own_weight));
      sum += units;
      squares += Int128{units} * units;
      weighted += Int128{units} * own_weight;
      weight += own_weight;
    }
  }
};

/// Each reducer over some of the sample, as a call's values.
std::vector<std::pair<std::string, Partial>> reduce_part(const Sample& sample, std::size_t first,
                                                         std::size_t end) {
  const TensorView values = view_of(std::span(sample.values).subspan(first, end - first));
  const TensorView weights = view_of(std::span(sample.weights).subspan(first, end - first));
  std::vector<std::pair<std::string, Partial>> partials = {
      {"weighted", tensor::reduce_on_cpu(Reducer::mean, {&values, &weights})}};
  for (const Reducer reducer :
       {Reducer::mean, Reducer::sum, Reducer::min, Reducer::max, Reducer::norm, Reducer::stats}) {
    partials.emplace_back(name_of(reducer), tensor::reduce_on_cpu(reducer, {&values}));
  }
  return partials;
}

/// Deals the sample out to ranks and calls by `split_seed`. The network's seed sets the arrival
/// order.
Dict through_a_job(const Sample& sample, std::uint64_t split_seed, std::uint64_t network_seed) {
  std::mt19937_64 split(split_seed);
  std::mt19937_64 timing(network_seed);
  const auto ranks = static_cast<Rank>(1 + (split() % 7));
  test::Simulation job(
      {.world_size = ranks, .seed = network_seed, .longest_delay = std::chrono::milliseconds(200)});
  for (std::size_t first = 0; first < sample.values.size();) {
    const std::size_t end = std::min<std::size_t>(
        sample.values.size(), first + (split() % (split_seed % 2 == 0 ? 4 : 150)));
    auto partials = reduce_part(sample, std::exchange(first, end), end);
    std::shuffle(partials.begin(), partials.end(), split);
    job.worker(static_cast<Rank>(split() % static_cast<unsigned>(ranks))).log(partials, 0);
    if (timing() % 8 == 0) job.run_for(tick);
  }
  job.close_all();
  REQUIRE(job.rows().size() == 1);
  return job.rows()[0].at("metrics").as<Dict>();
}

bool is_within(const Value& result, long double exact, long double tolerance) {
  return std::fabs(result.number() - exact) <= tolerance;
}

TEST_CASE("reducers equal exact arithmetic over random splits, and the bits ignore arrival order") {
  for (std::uint64_t seed = 0; seed < 120; ++seed) {
    INFO("seed " << seed);
    std::mt19937_64 random(seed);
    const Sample sample(random);
    const Dict result = through_a_job(sample, seed, 1);
    CHECK(result == through_a_job(sample, seed, 2 + seed));

    const auto count = static_cast<Int128>(sample.values.size());
    const auto real = [](Int128 number) { return static_cast<long double>(number); };
    const auto [low, high] = std::ranges::minmax(sample.values);
    const long double scale = std::max(-low, high);
    const long double sum = real(sample.sum) * unit;
    const long double mean = sum / real(count);
    const long double norm = std::sqrt(real(sample.squares)) * unit;
    const long double deviation =
        std::sqrt(real((count * sample.squares) - (sample.sum * sample.sum))) * unit / real(count);
    const long double weighted = real(sample.weighted) * unit / real(sample.weight);
    CHECK(result.at("sum") == Value(static_cast<double>(sum)));
    CHECK(is_within(result.at("mean"), mean, std::fabs(mean) * 0x1p-52L));
    CHECK(is_within(result.at("weighted"), weighted, std::fabs(weighted) * 0x1p-52L));
    CHECK(is_within(result.at("norm"), norm, norm * 1e-15L));
    CHECK(is_within(result.at("stats/mean"), mean, scale * 1e-14L));
    CHECK(is_within(result.at("stats/std"), deviation, deviation * 1e-9L));
    CHECK(List{result.at("min"), result.at("max"), result.at("stats/min"),
               result.at("stats/max")} == List{low, high, low, high});
    CHECK(result.at("stats/count") == Value(sample.values.size()));
  }
}

TEST_CASE("infinities survive the compensated sum") {
  const auto sum_of = [](const std::vector<double>& values) {
    const TensorView view = view_of(values);
    return result_of(tensor::reduce_on_cpu(Reducer::sum, {&view})).value_or(none).number();
  };
  std::vector<double> values(1000, 1.0);
  values[17] = HUGE_VAL;
  CHECK(sum_of(values) == HUGE_VAL);
  values[900] = -HUGE_VAL;
  CHECK(std::isnan(sum_of(values)));
}

TEST_CASE("an integer sum stays exact unless a float joins it") {
  Partial total{Reducer::sum, Domain::integer, 1, Cell{.weight = 1, .integer = 3}};
  fold(total, {.reducer = Reducer::sum, .state = Cell{}});
  CHECK(result_of(total) == Value(3));
  fold(total, {.reducer = Reducer::sum, .state = cell_of(Reducer::sum, 0.5)});
  CHECK(result_of(total) == Value(3.5));
}

TEST_CASE("every 16-bit float survives widening and rounding back, and ties go to even") {
  std::size_t changed = 0;
  for (std::uint32_t all = 0; all <= 0xFFFF; ++all) {
    const auto bits = static_cast<std::uint16_t>(all);
    const float half = widen(Half{bits});
    const float brain = widen(BrainHalf{bits});
    changed += std::isnan(half) || to_half(half).bits == bits ? 0 : 1;
    changed += std::isnan(brain) || to_brain_half(brain).bits == bits ? 0 : 1;
  }
  CHECK(changed == 0);
  CHECK(widen(Half{1}) == 0x1p-24F);
  CHECK(widen(to_half(2049)) == 2048);
  CHECK(widen(to_half(2051)) == 2052);
  CHECK(std::isinf(widen(to_half(65520))));
}

}  // namespace
}  // namespace gatherd::core
