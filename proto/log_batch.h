#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "gatherd/bytes.h"
#include "proto/messages.h"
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

  /// `visitor` gets a name and a reader, from which it must take one partial.
  template <class Visitor>
  void for_each_encoded(const LoggedCall& call, Visitor&& visitor) const {
    for (Reader in(call.values); !in.done();) visitor(names[in.get<std::uint32_t>()], in);
  }

  template <class Visitor>
  void for_each_value(const LoggedCall& call, Visitor&& visitor) const {
    for_each_encoded(call,
                     [&](std::string_view name, Reader& in) { visitor(name, read_partial(in)); });
  }
};

/// The frame of a batch. Its *body* is `names` and then `calls`, and ends the frame, so that it can
/// go into another frame when `follows` changes for a restarted chief.
Bytes encode_log_frame(RoundId id, std::uint64_t follows, std::string_view names,
                       std::string_view calls);
void write_log_names(Writer& out, const std::vector<std::string_view>& names);

/// `write_values` appends the call's values to `out`, which saves a copy of them.
template <class WriteValues>
void write_logged_call(Writer& out, const LoggedCall& call, WriteValues write_values) {
  out.put<std::uint32_t>(call.phase);
  out.put<std::int64_t>(call.step);
  out.put<double>(call.time);
  out.put<bool>(call.commit);
  out.put<std::uint64_t>(0);
  const std::size_t start = out.size();
  write_values();
  out.overwrite<std::uint64_t>(start - sizeof(std::uint64_t), out.size() - start);
}

/// Checks every value, so that `for_each_value` cannot fail.
LogBatch decode_log_batch(Bytes encoded);

}  // namespace gatherd::proto
