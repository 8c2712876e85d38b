#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "gatherd/error.h"

namespace gatherd::proto {

enum class CallKind : std::uint8_t {
  log,
  barrier,
  reduce,
  allreduce,
  gather_metrics,
  gather,
  allgather,
  broadcast,
  merge,
  concat,
  average_batches,
  allreduce_sparse,
  local_group,
  exchange,
};

std::string_view name_of(CallKind kind);

/// What a member called. The members of a round must agree on every field.
struct Call {
  CallKind kind = CallKind::barrier;
  std::string tag{};
  /// With `phase`, the row that a `reduce` writes.
  std::optional<std::int64_t> step{};
  std::string phase{};
  /// The `dst` or the `src`.
  std::optional<Rank> root{};
  /// The remaining arguments, such as "op=sum".
  std::string arguments{};

  friend bool operator==(const Call&, const Call&) = default;
};

/// Such as `barrier "save"` or `reduce(step=3, phase="val")`.
std::string to_string(const Call& call);

/// Throws `InvalidArgument` for a call that the wire cannot carry.
void validate(const Call& call);
/// Throws `InvalidArgument`, naming `what`, unless `text` is UTF-8 within the limit for names.
void validate_name(std::string_view what, std::string_view text);
void validate_step(std::int64_t step);

using GroupId = std::uint64_t;

/// The rounds of this group are each rank's own `log` batches.
inline constexpr GroupId log_group = 0;
inline constexpr GroupId whole_job = 1;

struct GroupSpec {
  std::string name{};
  /// In rising order. Empty for all the ranks of the job.
  Ranks ranks{};

  [[nodiscard]] GroupId id() const;

  friend bool operator==(const GroupSpec&, const GroupSpec&) = default;
};

}  // namespace gatherd::proto
