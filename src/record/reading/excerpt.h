#pragma once

#include <string>

#include "gatherd/value.h"
#include "proto/messages.h"

namespace gatherd::record {

/// Some whole lines of `metrics.jsonl` or of the chief's log.
struct Excerpt {
  std::string lines{};
  /// Where to go on from.
  proto::FilePosition next{};
  /// Whether there is nothing more for now.
  bool at_end = true;
  /// Set by a chief that is about to exit.
  bool run_has_ended = false;

  /// As in a `Report`.
  [[nodiscard]] Dict to_dict() const;
  static Excerpt from_report(const Value& report);
};

/// Keeps no state, so that a viewer can go on with another chief. Follows the log through its
/// rotated files. Skips a line of over 32 MiB.
Excerpt read_excerpt(const std::string& dir, const proto::ExcerptQuery& query);

}  // namespace gatherd::record
