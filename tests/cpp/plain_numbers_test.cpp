#include "core/reduce/plain_numbers.h"

#include <cfloat>
#include <deque>
#include <random>

#include "core/reduce/tally.h"
#include "proto/value_codec.h"
#include "tests/cpp/catch.h"

namespace gatherd::core {
namespace {

/// Numbers that cancel, overflow, underflow, or are far apart in size.
double awkward_number(std::mt19937_64& random, bool may_be_nonfinite) {
  const std::array special = {0.0,       -0.0,    1.0,      1e100,     -1e100,
                              0x1p-1074, DBL_MAX, HUGE_VAL, -HUGE_VAL, std::nan("")};
  if (random() % 4 == 0)
    return special.at(random() % (special.size() - (may_be_nonfinite ? 0 : 4)));
  const int exponents = random() % 2 == 0 ? 4 : 300;
  return std::ldexp(static_cast<double>(static_cast<std::int64_t>(random())),
                    static_cast<int>(random() % exponents) - 64 - (exponents / 2));
}

TEST_CASE("plain numbers come to the same bits with and without a tally") {
  int rows_without_tally = 0;
  for (std::uint64_t seed = 0; seed < 400; ++seed) {
    CAPTURE(seed);
    std::mt19937_64 random(seed);
    const auto ranks = static_cast<Rank>(1 + (random() % 9));
    std::vector<std::string> names(1 + (random() % 140));
    proto::LogBatch batch;
    for (std::string& name : names)
      batch.names.push_back(name = (random() % 9 == 0 ? "loss" : "x") +
                                   std::to_string(batch.names.size()));
    KeyRules rules({.headline = {"loss*"}});
    Tally tally;
    Ranks members;
    std::deque<proto::Writer> nameless(ranks);
    std::deque<proto::Writer> numbered(ranks);
    std::deque<proto::LoggedCall> logged;
    std::vector<SendersCall> calls;
    std::vector<std::string_view> payloads;
    for (Rank rank = 0; rank < ranks; ++rank) {
      for (std::uint32_t key = 0; key < names.size(); ++key) {
        const auto reducer =
            static_cast<Reducer>((seed + key) % (1 + static_cast<int>(proto::last_single)));
        const double number = awkward_number(random, seed % 2 == 0);
        numbered[rank].put<std::uint32_t>(key);
        for (auto* out : {&nameless[rank], &numbered[rank]})
          proto::write_single(*out, reducer, number);
      }
      logged.push_back({.values = numbered[rank].view()});
      calls.push_back({rank, &batch, &logged.back()});
      tally.add_call(members.emplace_back(rank), batch, logged.back(), rules);
      payloads.push_back(nameless[rank].view());
    }
    const Combined expected = tally.finish(members, rules);
    const auto bits_of = [](const Dict& dict) {
      return std::string(proto::encode_dict(dict).view());
    };

    std::ranges::shuffle(payloads, random);
    proto::Writer reply;
    REQUIRE(reduce_plain(payloads, reply));
    Dict results;
    proto::Reader in(reply.view().substr(1));
    for (const std::string& name : names) results.append(name, in.get<double>());
    CHECK(bits_of(results) == bits_of(expected.metrics));

    std::ranges::shuffle(calls, random);
    const auto row = combine_plain(calls, rules);
    if (!row) continue;
    ++rows_without_tally;
    CHECK(bits_of(row->metrics) == bits_of(expected.metrics));
    CHECK(bits_of(row->extremes) == bits_of(expected.extremes));
    CHECK((row->ranks == expected.ranks && expected.nonfinite.empty() &&
           expected.contributors.empty()));
  }
  CHECK(rows_without_tally >= 200);
}

}  // namespace
}  // namespace gatherd::core
