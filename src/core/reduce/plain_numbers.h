#pragma once

#include <optional>
#include <span>

#include "core/reduce/combined.h"
#include "core/reduce/key_rules.h"
#include "proto/key_set.h"
#include "proto/log_batch.h"
#include "proto/writer.h"

/// A `reduce` or a logged step in which every rank has one plain number for each of the same keys
/// needs no tally.
namespace gatherd::core {

/// Whether the payload has nothing but one single for each of these keys.
bool is_plain(const proto::SharedKeySet& keys, std::string_view payload);

/// Appends the reply of `NamedReals`, with the same bits as a `Tally` gives. The payloads must be
/// plain and of the same keys. False if they differ in a reducer, and then `out` is of no use.
bool reduce_plain(std::span<const std::string_view> payloads, proto::Writer& out);

struct SendersCall {
  Rank sender;
  const proto::LogBatch* batch;
  const proto::LoggedCall* call;
};

/// What a `Tally` would make of these calls. Empty unless they are plain, and their results finite.
std::optional<Combined> combine_plain(std::vector<SendersCall> calls, KeyRules& rules);

}  // namespace gatherd::core
