#include "core/reduce/totals.h"

#include <fmt/format.h>

#include <algorithm>
#include <cfloat>
#include <deque>
#include <numeric>
#include <random>

#include "core/chief/steps/pass_calls.h"
#include "proto/value_codec.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/simulation/reducer_samples.h"

namespace gatherd::core {
namespace {

using Numbers = std::vector<double>;

/// In a random tree of sums.
ExactSum sum_in_parts(std::span<const double> numbers, std::mt19937_64& random) {
  ExactSum sum;
  if (numbers.size() < 2 || random() % 4 == 0) {
    for (const double number : numbers) sum.add(number);
  } else {
    const std::size_t cut = 1 + (random() % (numbers.size() - 1));
    sum.add(sum_in_parts(numbers.first(cut), random));
    sum.add(sum_in_parts(numbers.subspan(cut), random));
  }
  return sum;
}

double any_double(std::mt19937_64& random, int exponents) {
  const auto exponent = static_cast<int>(random() % static_cast<unsigned>(exponents));
  return std::ldexp(static_cast<double>(static_cast<std::int64_t>(random())),
                    exponent - (exponents / 2) - 88);
}

TEST_CASE("an exact sum rounds once, in every order") {
  const std::vector<std::pair<Numbers, double>> cases = {
      {{1e100, 1, -1e100, 1e-100, -1}, 1e-100},
      {{DBL_MAX, DBL_MAX, -DBL_MAX}, DBL_MAX},
      {{-DBL_MAX, -DBL_MAX, 1}, -HUGE_VAL},
      {{1, 0x1p-53}, 1},
      {{1, 0x1p-53, 0x1p-1074}, 1 + 0x1p-52},
      {{-1 - 0x1p-52, -0x1p-53, 0x1p-1074}, -1 - 0x1p-52},
      {{0x1p-1074, 0x1p-1074, 1e300, 1, -1e300, -1}, 0x1p-1073},
      {{HUGE_VAL, -DBL_MAX, -DBL_MAX}, HUGE_VAL}};
  for (auto [numbers, expected] : cases) {
    std::ranges::sort(numbers);
    for (bool is_new = true; is_new; is_new = std::ranges::next_permutation(numbers).found) {
      ExactSum sum;
      for (const double number : numbers) sum.add(number);
      CHECK(sum.rounded().value == expected);
    }
  }
}

TEST_CASE("an exact sum finds three numbers under others that cancel, in any tree of sums") {
  for (std::uint64_t seed = 0; seed < 500; ++seed) {
    INFO("seed " << seed);
    std::mt19937_64 random(seed);
    Numbers numbers;
    Int128 exact = 0;
    for (const unsigned shift : {0U, 35U, 70U}) {
      const Int128 part = Int128{static_cast<std::int64_t>(random()) >> 11U} << shift;
      exact += part;
      numbers.push_back(static_cast<double>(part));
    }
    for (auto left = random() % 40; left > 0; --left) {
      numbers.push_back(any_double(random, seed % 2 == 0 ? 2098 : 200));
      numbers.push_back(-numbers.back());
    }
    std::shuffle(numbers.begin(), numbers.end(), random);
    const Cell sum = sum_in_parts(numbers, random).rounded();
    CHECK(sum.value == static_cast<double>(exact));
    CHECK(sum.residue == static_cast<double>(exact - static_cast<Int128>(sum.value)));
  }
}

TEST_CASE("the spread of numbers is right however far they are from zero") {
  for (const double scale : {1.0, -0x1p-300, 0x1p480}) {
    MomentsTotal total;
    for (const double offset : {0, 1, 2, 3, 4}) total.add(moments_of((0x1p52 + offset) * scale));
    CHECK(total.moments().mean == (0x1p52 + 2) * scale);
    CHECK(total.moments().squared_deviations == 10 * scale * scale);
  }
}

struct SentCall {
  Rank sender;
  std::vector<std::pair<std::string, Partial>> values;
};

Partial any_cell(Reducer reducer, std::mt19937_64& random) {
  const double weight = reducer == Reducer::mean ? static_cast<double>(random() % 4) / 3 : 1;
  return {.reducer = reducer, .state = cell_of(reducer, any_double(random, 100), weight)};
}

SentCall any_call(Rank sender, std::mt19937_64& random) {
  SentCall call{sender, {}};
  const auto add = [&](std::string name, Partial partial) {
    call.values.emplace_back(std::move(name), std::move(partial));
  };
  for (const Reducer reducer : test::sampled_reducers()) {
    if (random() % 4 > 0)
      call.values.push_back(test::sample(reducer, static_cast<std::int64_t>(random() % 50)));
  }
  for (const char* name : {"weighted", "loss", "listed"})
    add(name, any_cell(Reducer::mean, random));
  add("spread", {.reducer = Reducer::stats, .state = moments_of(any_double(random, 100))});
  add("grid",
      {.reducer = Reducer::max, .state = proto::Grid{{2}, {{}, {1, any_double(random, 9)}}}});
  add("sharded", any_cell(Reducer::norm, random));
  call.values.back().second.share = {7, static_cast<std::uint32_t>(sender % 4), 4};
  add("replicated", any_cell(Reducer::sum, random));
  call.values.back().second.replicas = 1 + static_cast<std::uint32_t>(sender % 3);
  add("disputed", any_cell(random() % 40 == 0 ? Reducer::min : Reducer::sum, random));
  add("broken", {.state = cell_of(Reducer::mean, random() % 20 == 0 ? NAN : 1)});
  if (random() % 3 == 0) add("absent", {});
  std::shuffle(call.values.begin(), call.values.end(), random);
  return call;
}

/// The next rank's call, with the same keys and forms.
SentCall with_other_numbers(SentCall call, std::mt19937_64& random) {
  ++call.sender;
  for (auto& [name, partial] : call.values) {
    if (name == "sharded") partial.share.shard = static_cast<std::uint32_t>(call.sender % 4);
    if (name == "weighted" || name == "loss" || name == "replicated")
      std::get<Cell>(partial.state).value = any_double(random, 100);
  }
  return call;
}

void add_to(Tally& tally, const SentCall& call, KeyRules& rules) {
  for (const auto& [name, partial] : call.values) {
    proto::Writer encoded;
    write_partial(encoded, partial);
    proto::Reader in(encoded.view());
    tally.add(name, in, rules);
  }
  tally.end_call(call.sender);
}

std::string bits_of(const Combined& row) {
  Dict errors;
  for (const auto& [key, failure] : row.errors)
    errors.append(key, Tuple{{failure.message, List(failure.ranks.begin(), failure.ranks.end())}});
  return std::string(
      proto::encode_value(List{row.metrics, row.text, row.differs, row.nonfinite, row.contributors,
                               row.per_rank, row.extremes, errors, row.ranks})
          .view());
}

/// One step in a chief, to which calls come in batches of their own.
struct Step {
  explicit Step(std::uint64_t limit) : memory(limit) {}

  LoggedArrival arrival_of(const SentCall& call) {
    std::vector<std::string_view> names;
    proto::Writer values;
    for (const auto& [name, partial] : call.values) {
      values.count(names.size());
      names.push_back(name);
      write_partial(values, partial);
    }
    proto::Writer out;
    out.put<std::uint64_t>(0);
    proto::write_log_names(out, names);
    const std::size_t start = proto::begin_logged_call(out, {});
    out.raw(values.view());
    proto::end_logged_call(out, start);
    Budget::Lease lease = memory.take(out.size());
    const auto held = std::make_shared<const HeldBatch>(
        HeldBatch{proto::decode_log_batch(std::move(out).finish()), std::move(lease)});
    caller = {call.sender, track, track->take(places++)};
    return {{&caller, 1}, held, held->batch.calls.data()};
  }

  void add(const SentCall& call) { calls.add(arrival_of(call), 0, memory, rules); }

  Combined row_of(const PassCalls& part, const Ranks& members) {
    return PassCalls::combine(std::array{&part}, members, rules);
  }

  Budget memory;
  KeyRules rules{{.per_rank = {"listed"}, .headline = {"loss"}}};
  Track::Changed changed;
  std::shared_ptr<Track> track = std::make_shared<Track>(SendersInPhase(), 0, CallSet(), changed);
  std::uint64_t places = 0;
  Caller caller;
  PassCalls calls;
};

TEST_CASE("a row has the same bits whether its calls are folded as they come or at the end") {
  for (std::uint64_t seed = 0; seed < 30; ++seed) {
    INFO("seed " << seed);
    std::mt19937_64 random(seed);
    Ranks members(4 * (5 + (random() % 5)));
    std::iota(members.begin(), members.end(), 0);
    Step step(seed % 3 == 0 ? 0 : UINT32_MAX);
    Tally at_the_end;
    std::vector<std::deque<SentCall>> unsent(members.size());
    Ranks arrivals;
    for (const Rank rank : members) {
      for (auto left = 1 + (random() % 4); left > 0; --left) {
        SentCall& call = unsent[rank].emplace_back(any_call(rank, random));
        // Enough bytes for the step to be folded early.
        if (seed % 3 == 1) {
          call.values.push_back(
              {"long", {.reducer = Reducer::text, .state = proto::Text{std::string(60'000, 'x')}}});
        }
        add_to(at_the_end, call, step.rules);
        arrivals.push_back(rank);
      }
    }
    std::shuffle(arrivals.begin(), arrivals.end(), random);
    for (const Rank rank : arrivals) {
      step.add(unsent[rank].front());
      unsent[rank].pop_front();
      if (random() % 30 == 0) step.row_of(step.calls, members);
    }
    const Combined expected = at_the_end.finish(members, step.rules);
    CHECK(expected.metrics.find("sharded") != nullptr);
    const bool is_same = bits_of(step.row_of(step.calls, members)) == bits_of(expected);
    CHECK(is_same);
  }
}

/// Adds the calls in their order, but in a random tree of tallies. Only its root may be compacted.
void add_in_parts(Tally& tally, std::span<const SentCall> calls, KeyRules& rules,
                  std::mt19937_64& random, bool is_root = true) {
  while (!calls.empty()) {
    const std::size_t count = random() % 2 == 0 ? 1 : 1 + (random() % calls.size());
    if (count == 1) {
      add_to(tally, calls[0], rules);
    } else {
      Tally part;
      add_in_parts(part, calls.first(count), rules, random, false);
      proto::Writer encoded;
      part.encode(encoded);
      Tally::check(encoded.view(), limits::world_size);
      tally.merge(encoded.view());
    }
    calls = calls.subspan(count);
    if (is_root && random() % 4 == 0) tally.compact(rules);
  }
}

TEST_CASE("a tally has the same bits for any split and order of add, merge and compact") {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    INFO("seed " << seed);
    std::mt19937_64 random(seed);
    KeyRules rules({.per_rank = {"listed"}, .headline = {"loss"}});
    Ranks members(4 * (1 + (random() % 3)));
    std::iota(members.begin(), members.end(), 0);
    Tally in_rank_order;
    std::vector<std::deque<SentCall>> unsent(members.size());
    Ranks arrivals;
    for (const Rank rank : members) {
      for (auto left = 1 + (random() % (1 + (seed % 3))); left > 0; --left) {
        // Ranks mostly make calls of the same outline, which takes other ways through a tally.
        const bool is_like_last = rank > 0 && left == 1 && random() % 4 > 0;
        const SentCall& call = unsent[rank].emplace_back(
            is_like_last ? with_other_numbers(unsent[rank - 1].back(), random)
                         : any_call(rank, random));
        add_to(in_rank_order, call, rules);
        arrivals.push_back(rank);
      }
    }
    std::shuffle(arrivals.begin(), arrivals.end(), random);
    std::vector<SentCall> calls;
    for (const Rank rank : arrivals) {
      calls.push_back(std::move(unsent[rank].front()));
      unsent[rank].pop_front();
    }
    Tally in_parts;
    add_in_parts(in_parts, calls, rules, random);
    const Combined expected = in_rank_order.finish(members, rules);
    CHECK(expected.metrics.find("sharded") != nullptr);
    const bool is_same = bits_of(in_parts.finish(members, rules)) == bits_of(expected);
    CHECK(is_same);
  }
}

TEST_CASE("calls that were saved give the same row, with those that come later") {
  std::mt19937_64 random(1);
  const Ranks members = {0, 1, 2, 3};
  Step step(UINT32_MAX);
  PassCalls saved;
  PassCalls whole;
  PassCalls restored;
  for (const Rank rank : members) {
    const SentCall call = any_call(rank, random);
    whole.add(step.arrival_of(call), 0, step.memory, step.rules);
    (rank < 2 ? saved : restored).add(step.arrival_of(call), 0, step.memory, step.rules);
    if (rank != 1) continue;
    proto::Writer out;
    saved.write(out, step.rules);
    proto::Reader in_smaller_job(out.view());
    CHECK_THROWS_AS(PassCalls().read(in_smaller_job, 1, step.memory), Malformed);
    proto::Reader in(out.view());
    restored.read(in, members.size(), step.memory);
  }
  CHECK(bits_of(step.row_of(restored, members)) == bits_of(step.row_of(whole, members)));
}

TEST_CASE("an open step's memory grows with its keys plus its ranks, and not with their product") {
  const auto bytes_for = [](Rank ranks) {
    Step step(UINT32_MAX);
    SentCall call;
    for (int key = 0; key < 2000; ++key) {
      call.values.push_back(
          {fmt::format("layer.{}", key), {.reducer = Reducer::stats, .state = moments_of(key)}});
    }
    for (call.sender = 0; call.sender < ranks; ++call.sender) {
      for (auto& [name, partial] : call.values)
        partial.share = {7, static_cast<std::uint32_t>(call.sender), 1000};
      step.add(call);
    }
    return step.memory.used();
  };
  CHECK(bytes_for(48) - bytes_for(16) < 2 * bytes_per_call * 32);
}

}  // namespace
}  // namespace gatherd::core
