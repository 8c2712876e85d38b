#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "gatherd/bytes.h"
#include "proto/partial.h"

namespace gatherd::proto {

/// One call of `log` within a batch.
struct LoggedCall {
  /// An index into the batch's names.
  std::uint32_t phase = 0;
  std::int64_t step = 0;
  /// Seconds since the Unix epoch.
  double time = 0;
  bool commit = false;
  /// Pairs of a name's index and a partial.
  std::string_view values;
};

/// The payload of a `log` round. The views point into `encoded`.
struct LogBatch {
  Bytes encoded;
  /// One more than the round of the batch that this chief acknowledged last, or 0 for none.
  std::uint64_t follows = 0;
  std::vector<std::string_view> names;
  std::vector<LoggedCall> calls;

  template <class Visitor>
  void for_each_value(const LoggedCall& call, Visitor&& visitor) const {
    for (Reader in(call.values); !in.done();) {
      const std::string_view name = names[in.get<std::uint32_t>()];
      visitor(name, read_partial(in));
    }
  }
};

/// `follows` comes first and apart, as it changes when a batch goes to a restarted chief.
Bytes encode_log_batch(std::uint64_t follows, std::string_view body);
Bytes encode_log_body(const std::vector<std::string_view>& names, std::string_view calls);
void write_logged_call(Writer& out, const LoggedCall& call);

/// Checks every value, so that `for_each_value` cannot fail.
LogBatch decode_log_batch(Bytes encoded);

}  // namespace gatherd::proto
