#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "gatherd/bytes.h"
#include "proto/messages.h"
#include "proto/partial.h"

namespace gatherd::proto {

/// Tells a rank's calls for a step from those that it made for the same step before it stepped
/// back. The default is that of a rank which never has.
struct Pass {
  /// The step that the rank went back to, and the one that it came from.
  std::int64_t since = -1;
  std::int64_t left = -1;
  /// The latest step of the pass at which it logged a key that it had logged there before, or -1.
  std::int64_t repeated = -1;
  /// Counts the times that this rank has stepped back in this phase.
  std::uint32_t serial = 0;
  /// The `serial` of the pass that these keys were in before.
  std::uint32_t parent = 0;
  /// 0 at the step `since`. After that, the rank is going on from there for the `number`th time.
  std::uint32_t number = 0;
  /// The least distance between the steps of these keys.
  std::uint32_t stride = 1;

  [[nodiscard]] bool is_first_step() const { return serial != 0 && number == 0; }
  [[nodiscard]] bool goes_over_steps_again() const { return number != 0 && repeated >= 0; }

  // NOLINTNEXTLINE(modernize-use-nullptr): it takes the 0 of the comparison for a pointer.
  friend auto operator<=>(const Pass&, const Pass&) = default;
};

/// One call of `log` within a batch.
struct LoggedCall {
  /// An index into the batch's names.
  std::uint32_t phase = 0;
  std::int64_t step = 0;
  /// Seconds since the Unix epoch.
  double time = 0;
  bool commit = false;
  /// Pairs of a name's index and a partial.
  std::string_view values{};
  Pass pass{};
  /// If not -1, this stands for dropped calls, whose steps were from `step` to this.
  std::int64_t dropped_through = -1;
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
};

/// The frame of a batch. Its *body* is `names` and then `calls`, and ends the frame, so that it can
/// go into another frame when `follows` changes for a restarted chief.
Bytes encode_log_frame(RoundId id, std::uint64_t follows, std::string_view names,
                       std::string_view calls);
void write_log_names(Writer& out, const std::vector<std::string_view>& names);

/// Writes all but the values, which the caller appends. Returns what `end_logged_call` needs.
std::size_t begin_logged_call(Writer& out, const LoggedCall& call);
void end_logged_call(Writer& out, std::size_t values_start);

/// Does not look into its values. Throws `Malformed`.
LoggedCall read_logged_call(Reader& in, std::size_t names);

/// Checks every value, so that reading them again cannot fail.
LogBatch decode_log_batch(Bytes encoded);

}  // namespace gatherd::proto
