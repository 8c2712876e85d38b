#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "gatherd/connect_options.h"
#include "gatherd/group.h"

namespace gatherd {

/// Where a call was made, for error messages. The default is the caller's place.
struct CallSite {
  CallSite(std::string_view file_name = __builtin_FILE(), int line_number = __builtin_LINE())
      : file(file_name), line(line_number) {}

  std::string_view file;
  int line;
};

struct LogOptions {
  std::string_view phase = "train";
  /// Finishes the step now, and not when a later one is logged.
  bool commit = false;
};

/// The options of every collective. The other options below end with the same three.
struct CallOptions {
  /// The members' tags must be equal.
  std::string tag{};
  /// By default, that of `ConnectOptions`.
  std::optional<Seconds> timeout{};
  /// By default, the whole job.
  std::optional<Group> group{};
};

struct ReduceOptions {
  /// With both of these, the result is also a row of the record.
  std::optional<std::int64_t> step{};
  std::optional<std::string> phase{};
  std::string tag{};
  std::optional<Seconds> timeout{};
  std::optional<Group> group{};
};

struct GatherOptions {
  /// A rank of the job; by default the group's lowest.
  std::optional<Rank> dst{};
  std::string tag{};
  std::optional<Seconds> timeout{};
  std::optional<Group> group{};
};

struct BroadcastOptions {
  /// A rank of the job; by default the group's lowest.
  std::optional<Rank> src{};
  std::string tag{};
  std::optional<Seconds> timeout{};
  std::optional<Group> group{};
};

struct MergeOptions {
  /// Sorts the rows by this key, and drops repeats.
  std::optional<std::string> unique_by{};
  /// If set, only this rank gets the result.
  std::optional<Rank> dst{};
  std::string tag{};
  std::optional<Seconds> timeout{};
  std::optional<Group> group{};
};

struct AllreduceOptions {
  /// "sum", "mean", "min" or "max".
  std::string op = "sum";
  std::string tag{};
  std::optional<Seconds> timeout{};
  std::optional<Group> group{};
};

struct ConcatOptions {
  /// Negative to count from the last.
  int axis = 0;
  std::string tag{};
  std::optional<Seconds> timeout{};
  std::optional<Group> group{};
};

struct SparseOptions {
  /// "sum", or "mean" to divide by the group's size.
  std::string op = "sum";
  /// Sorts the indices and adds up repeats.
  bool coalesce = false;
  std::string tag{};
  std::optional<Seconds> timeout{};
  std::optional<Group> group{};
};

}  // namespace gatherd
