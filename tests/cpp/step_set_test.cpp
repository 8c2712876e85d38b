#include "core/step_set.h"

#include <random>
#include <set>

#include "tests/cpp/catch.h"

namespace gatherd::test {
namespace {

TEST_CASE("a set of steps is exact within its stretches, and beyond them loses no step") {
  for (const std::size_t most_stretches : {1000, 8}) {
    std::mt19937_64 random(most_stretches);
    core::StepSet steps;
    std::set<std::int64_t> expected;
    for (int turn = 0; turn < 3000; ++turn) {
      const auto step = static_cast<std::int64_t>((random() % 100) * (1 + (random() % 3)));
      if (random() % 50 == 0) {
        const auto last =
            random() % 2 == 0 ? INT64_MAX : static_cast<std::int64_t>(step + (random() % 50));
        steps.erase(step, last);
        expected.erase(expected.lower_bound(step), expected.upper_bound(last));
      } else if (random() % 20 == 0) {
        const auto stride = static_cast<std::int64_t>(1 + (random() % 3));
        const core::StepSet more({{step / 2, (step / 2) + (9 * stride), stride}});
        steps.insert_all(more, most_stretches, 100);
        for (auto each = more.first_from(0); each; each = more.first_after(*each))
          expected.insert(*each);
      } else {
        steps.insert(step, most_stretches);
        expected.insert(step);
      }
      std::set<std::int64_t> held;
      for (std::int64_t other = 0; other < 300; ++other) {
        if (steps.contains(other)) held.insert(other);
      }
      REQUIRE(steps.stretches().size() <= most_stretches + 1);
      REQUIRE((most_stretches == 8 ? std::ranges::includes(held, expected) : held == expected));
    }
  }
}

}  // namespace
}  // namespace gatherd::test
