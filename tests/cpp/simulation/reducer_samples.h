#pragma once

#include <vector>

#include "gatherd/value.h"
#include "proto/partial.h"

/// A small number through each reducer, and a plain reference for what must come of it.
namespace gatherd::test {

struct Reported {
  Rank rank;
  std::int64_t value;
};

/// Each reducer that can take one number. A key is named after its reducer.
const std::vector<proto::Reducer>& sampled_reducers();

std::pair<std::string, proto::Partial> sample(proto::Reducer reducer, std::int64_t value);

/// `reported` is in the order of the ranks, and then of their calls. `results` also has the texts.
bool is_right(proto::Reducer reducer, const std::vector<Reported>& reported, const Dict& results);

}  // namespace gatherd::test
