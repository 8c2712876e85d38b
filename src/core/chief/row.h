#pragma once

#include <string_view>

#include "core/chief/history.h"
#include "core/reduce/combiner.h"

namespace gatherd::core {

struct RowHead {
  double time = 0;
  AttemptNumber attempt = 0;
  std::string_view source{};
  std::string_view phase{};
  std::int64_t step = 0;
  proto::GroupSpec group{};
  Ranks missing{};
  bool late = false;
};

/// A row with the fields of `metrics.jsonl`, in which arrays are nested lists.
Row make_row(const RowHead& head, Combined combined);

}  // namespace gatherd::core
